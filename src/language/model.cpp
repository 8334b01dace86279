#include <algorithm>
#include <atomic>
#include <nlohmann/json.hpp>

#include "base/atomic_file.h"
#include "base/error_context.h"
#include "data/chat/token_samples.h"
#include "fine_tune/language/memory_estimate.h"
#include "fine_tune/language/next_token_loss.h"
#include "folders/peft_folder.h"
#include "language/generation.h"
#include "nn/frozen_matrices.h"
#include "oarlock/files.h"
#include "oarlock/language.h"
#include "oarlock/threads.h"
#include "oarlock/usage_error.h"
#include "train/output_checks.h"

namespace oarlock::language {

namespace fs = std::filesystem;

struct ModelState {
  ModelState(const fs::path& path, const Place& place)
      : folder(path),
        base{.name = path.string(), .is_decoder = true},
        files(folder.files()),
        sequences(folder.decoder(), place) {}

  folders::DecoderFolder folder;
  folders::PeftBase base;
  /// Those of the model and its adapter.
  std::vector<fs::path> files;
  std::optional<nn::Adapter> adapter;
  bool is_quantized = false;
  Sequences sequences;
  std::atomic<bool> is_busy = false;
};

namespace {

std::vector<InputSpec> inputs() { return {{.name = "ids", .shape = {-1, -1}, .dtype = int64}}; }

/// A lock would hang a callback that calls its own model, so this refuses instead.
class ExclusiveUse {
 public:
  explicit ExclusiveUse(ModelState& state) : is_busy_(state.is_busy) {
    if (is_busy_.exchange(true)) fail("the model is generating for another call");
  }
  ~ExclusiveUse() { is_busy_ = false; }
  ExclusiveUse(const ExclusiveUse&) = delete;
  ExclusiveUse& operator=(const ExclusiveUse&) = delete;

 private:
  std::atomic<bool>& is_busy_;
};

void expect_no_other_format(const fs::path& path) {
  if (path.extension() != ".onnx" && path.extension() != ".safetensors") return;
  throw UsageError(fmt::format("a language model is saved as a folder or a .gguf file, not as {}",
                               path.string()));
}

bool is_unfinished(const Completion& completion) { return completion.finish == Finish::cancelled; }

/// Returns the file, which replaces nothing unless all are finished.
std::string write_answers(const std::vector<Completion>& completions, const std::string& out) {
  std::string text;
  for (const Completion& completion : completions) {
    const nlohmann::json line = {{"completion", completion.text},
                                 {"finish", to_string(completion.finish)}};
    text += line.dump() + '\n';
  }
  const bool is_stream =
      fs::is_other(out) || out.starts_with("/dev/std") || out.starts_with("/dev/fd/");
  const bool is_whole = std::ranges::none_of(completions, is_unfinished);
  std::string path = is_whole || is_stream ? out : path_for_unfinished(out);
  write_text(path, text);
  return path;
}

}  // namespace

LanguageModel load(const fs::path& folder, const LoadOptions& options) {
  const DefaultThreadsGuard threads(options.place.threads);
  const auto state = std::make_shared<ModelState>(folder, options.place);
  std::optional<folders::PeftFolder> adapter;
  if (!options.adapter.empty()) adapter.emplace(options.adapter);
  fine_tune::expect_to_fit(state->folder, {.quantize = options.quantize});
  state->folder.load();

  const folders::Decoder& decoder = *state->folder.decoder();
  state->is_quantized = options.quantize != nn::Quantization::none;
  if (adapter) {
    state->adapter = adapter->load_into(decoder, inputs(), state->base);
    std::ranges::copy(adapter->files(), std::back_inserter(state->files));
  } else if (state->is_quantized) {
    decoder.freeze();
  }
  nn::quantize_frozen(decoder, inputs(), options.quantize);
  return LanguageModel(state);
}

// A copy of a layer is that layer, so the model has the decoder's weights, names and mode.
LanguageModel::LanguageModel(std::shared_ptr<ModelState> state)
    : Layer(static_cast<const Layer&>(*state->folder.decoder())), state_(std::move(state)) {}

Variable LanguageModel::forward(const Variable& ids) const {
  return state_->folder.decoder()->forward(ids);
}

const io::Tokenizer& LanguageModel::tokenizer() const {
  return state_->folder.chat().settings().tokenizer;
}

const Ints& LanguageModel::stop_ids() const { return state_->folder.chat().settings().stop_ids; }

std::int64_t LanguageModel::max_positions() const {
  return state_->folder.decoder()->sizes().max_positions;
}

std::vector<std::string> LanguageModel::notes() const {
  std::vector<std::string> notes;
  if (state_->adapter) notes = state_->adapter->notes;
  for (const std::string& setting : state_->folder.sampling().not_built)
    notes.push_back(
        fmt::format("The folder sets '{}', which generation does not follow.", setting));
  return notes;
}

Ints LanguageModel::chat_prompt(const std::vector<Message>& messages) const {
  std::vector<io::Message> turns;
  for (const auto& [role, content] : messages) turns.push_back({role, content});
  return state_->folder.chat().prompt(turns);
}

Ints LanguageModel::row_prompt(std::string_view json) const {
  return state_->folder.chat().prompt_of_row(json);
}

void LanguageModel::add_lora(const nn::LoraOptions& options) const {
  const ExclusiveUse use(*state_);
  state_->adapter = nn::add_lora(*state_->folder.decoder(), inputs(), options);
}

nn::AnyLayer LanguageModel::loss() const {
  return fine_tune::next_token_loss(state_->folder.decoder(), *this);
}

Completion LanguageModel::generate(const std::string& user_turn,
                                   const GenerateOptions& options) const {
  return generate_all({chat_prompt({{"user", user_turn}})}, options).completions.front();
}

Generation LanguageModel::generate_all(const std::vector<Ints>& prompts,
                                       const GenerateOptions& options) const {
  const ExclusiveUse use(*state_);
  return language::generate(state_->folder, state_->sequences, prompts, options);
}

Generation LanguageModel::generate_file(const PromptFile& data, const std::string& out,
                                        const GenerateOptions& options) const {
  if (out.empty()) throw UsageError("the answers need a file to go to");
  if (out.ends_with(".csv")) throw UsageError("the answers are JSON lines, so name a .jsonl file");
  train::expect_apart(out, {data.path});
  train::expect_apart(out, {state_->files.begin(), state_->files.end()});
  train::expect_same_kind(out, "JSON lines", {".jsonl"}, R"({"completion")");
  train::expect_writable(out);
  const std::vector<Ints> prompts = io::read_prompts(
      data.path, state_->folder.chat(), data.encoding, data.columns,
      [&](const Ints& ids) { check_prompt(ids, state_->folder.decoder()->sizes(), "the prompt"); });

  std::vector<Completion> so_far(prompts.size());
  GenerateOptions collecting = options;
  collecting.on_finish = [&](std::int64_t prompt, const Completion& completion) {
    so_far[prompt] = completion;
    if (options.on_finish) options.on_finish(prompt, completion);
  };
  Generation result;
  try {
    result = generate_all(prompts, collecting);
  } catch (...) {
    if (std::ranges::all_of(so_far, is_unfinished)) throw;
    // The finished answers may have taken hours.
    with_context("only some rows were answered, which are in " + write_answers(so_far, out),
                 [] { throw; });
  }
  result.saved = write_answers(result.completions, out);
  return result;
}

void LanguageModel::save(const fs::path& path) const {
  if (!state_->adapter || path.extension() == ".gguf") return save_merged(path);
  expect_no_other_format(path);
  folders::save_peft_folder(*this, *state_->adapter, state_->base, path);
}

void LanguageModel::save_merged(const fs::path& path, const std::string& dtype) const {
  if (state_->is_quantized) {
    fail("a quantised model has only rounded weights: load it without quantize to save it whole");
  }
  if (path.extension() == ".gguf") {
    state_->folder.save_gguf(nn::base_state(*this), path, dtype);
    return;
  }
  expect_no_other_format(path);
  state_->folder.save(nn::base_state(*this), path, dtype);
}

}  // namespace oarlock::language

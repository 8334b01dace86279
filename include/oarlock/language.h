#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "oarlock/executor.h"
#include "oarlock/io/text.h"
#include "oarlock/nn/layer.h"
#include "oarlock/nn/lora.h"
#include "oarlock/nn/quantize.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

/// Causal language models from Transformers folders. docs/generation.md is the manual.
///
///     const auto model = language::load("SmolLM2-135M-Instruct", {.adapter = "adapter"});
///     std::cout << model.generate("Name a river.", {.max_new_tokens = 40}).text;
namespace oarlock::language {

struct LoadOptions {
  /// A PEFT folder.
  std::filesystem::path adapter{};
  /// How the matrices are stored. Quantised ones are frozen.
  nn::Quantization quantize = nn::Quantization::none;
  /// Where `generate` runs.
  Place place{};
};

struct Message {
  /// "system", "user" or "assistant".
  std::string role;
  std::string content;
};

/// Why a completion ended.
enum class Finish : std::uint8_t {
  stop,     ///< The model gave a stop token.
  length,   ///< It has `max_new_tokens` tokens.
  context,  ///< The model has no position left.
  cancelled,
};

std::string_view to_string(Finish finish);

struct Completion {
  /// The new tokens, without a stop token, and their text without special tokens.
  Ints ids{};
  std::string text{};
  Finish finish = Finish::cancelled;
};

struct GenerateOptions {
  std::int64_t max_new_tokens = 512;

  // By default these four are those of the folder's generation_config.json.
  /// 0 is greedy.
  std::optional<double> temperature{};
  /// 0 keeps all tokens.
  std::optional<std::int64_t> top_k{};
  std::optional<double> top_p{};
  std::optional<double> repetition_penalty{};
  /// The draws for a prompt depend only on the seed, on the prompt, and on how many times the same
  /// prompt came before in the call. By default each call has a new seed.
  std::optional<std::uint64_t> seed{};
  /// By default the model's.
  std::optional<Ints> stop_ids{};

  /// How many prompts run together.
  std::int64_t batch_size = 8;
  /// Keeps the keys and values for the next call that has this option, which then computes only
  /// where its prompt differs.
  bool keep_cache = false;

  // These are called on the caller's thread. `prompt` is an index into the call's prompts.
  /// The pieces are whole characters, and join to the completion's text.
  std::function<void(std::int64_t prompt, const std::string& piece)> on_text{};
  std::function<void(std::int64_t prompt, const Completion& completion)> on_finish{};
  /// Asked before each step. Once it says so, all that is unfinished ends as cancelled.
  std::function<bool()> should_cancel{};
};

/// A file of rows as training reads them.
struct PromptFile {
  std::string path{};
  /// As iconv names it. By default UTF-8.
  std::string encoding{};
  /// The names of the prompt and its completion, where they are not the usual ones.
  std::vector<std::string> columns{};
};

struct Throughput {
  std::int64_t tokens = 0;
  double seconds = 0;
  double per_second() const { return tokens > 0 ? static_cast<double>(tokens) / seconds : 0; }
};

struct Generation {
  /// One for each prompt, in order.
  std::vector<Completion> completions{};
  /// The prompts' tokens, and the time until the first new ones.
  Throughput prompts{};
  /// The tokens after each completion's first, stop tokens included.
  Throughput decoding{};
  /// The file that `generate_file` wrote.
  std::string saved{};
};

struct OARLOCK_HIDDEN ModelState;

/// A layer from int64 ids [rows, length] to logits [rows, length, vocabulary], with the weight
/// names of Transformers. It trains like any other, and `generate` and `save` use its latest
/// weights. Copies are the same model.
class LanguageModel : public nn::Layer {
 public:
  Variable forward(const Variable& ids) const override;

  const io::Tokenizer& tokenizer() const;
  const Ints& stop_ids() const;
  /// The most tokens of a prompt and its completion together.
  std::int64_t max_positions() const;
  /// The folder's settings that generation does not follow, for the user to see.
  std::vector<std::string> notes() const;

  /// The conversation under the model's chat template, up to and with the opening of the answer.
  Ints chat_prompt(const std::vector<Message>& messages) const;
  /// The same for the JSON of a row of data, which may have tools. Its own answer is left out.
  Ints row_prompt(std::string_view json) const;

  /// Freezes the model's own weights, and adds an adapter to train instead.
  void add_lora(const nn::LoraOptions& options = {}) const;

  /// The loss for a `Model` of this layer, whose labels are the next ids, or -100 where none
  /// counts. That model then packs its batches, and never holds all the logits.
  nn::AnyLayer loss() const;

  // A model generates for one call at a time. A second is an error.
  /// The answer to one turn of a user.
  Completion generate(const std::string& user_turn, const GenerateOptions& options = {}) const;
  /// Continues each list of ids.
  Generation generate_all(const std::vector<Ints>& prompts,
                          const GenerateOptions& options = {}) const;
  /// Answers each row of `data`, and writes `out` with a JSON line for each. If it is cancelled, it
  /// writes to `path_for_unfinished(out)` instead.
  Generation generate_file(const PromptFile& data, const std::string& out,
                           const GenerateOptions& options = {}) const;

  /// Writes a PEFT folder if the model has an adapter and `path` is no .gguf file, and otherwise
  /// does what `save_merged` does.
  void save(const std::filesystem::path& path) const;
  /// Writes a model folder or a .gguf file, with any adapter merged in. `dtype` is "float32" by
  /// default, or "float16", "bfloat16", or for GGUF "q8_0". A quantised model is refused.
  void save_merged(const std::filesystem::path& path, const std::string& dtype = "") const;

 private:
  friend LanguageModel load(const std::filesystem::path& folder, const LoadOptions& options);
  explicit LanguageModel(std::shared_ptr<ModelState> state);
  std::shared_ptr<ModelState> state_;
};

/// A model that will not fit in memory is refused before its weights are read.
LanguageModel load(const std::filesystem::path& folder, const LoadOptions& options = {});

/// A conversation that keeps its keys and values from turn to turn.
class Chat {
 public:
  /// `system`, unless it is empty, opens the conversation.
  explicit Chat(const LanguageModel& model, const std::string& system = "");

  /// Adds the user's turn and the model's answer. After an error nothing has changed.
  Generation say(const std::string& user_turn, GenerateOptions options = {});

  const std::vector<Message>& messages() const { return messages_; }
  /// How many of its oldest exchanges it has dropped, to leave room for an answer.
  std::int64_t forgotten() const { return forgotten_; }

 private:
  LanguageModel model_;
  std::vector<Message> messages_;
  std::int64_t forgotten_ = 0;
};

}  // namespace oarlock::language

OARLOCK_API_END

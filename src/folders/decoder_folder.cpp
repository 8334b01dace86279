#include "folders/decoder_folder.h"

#include <algorithm>
#include <mutex>

#include "base/error_context.h"
#include "folders/decoders/chat_settings.h"
#include "folders/decoders/family.h"
#include "folders/decoders/stored_weights.h"
#include "folders/decoders/write_folder.h"
#include "folders/gguf/gguf.h"
#include "folders/weight_files.h"

namespace oarlock::folders {
namespace {

namespace fs = std::filesystem;

DType folder_dtype(const std::string& name) {
  using formats::GgufType;
  const GgufType type = gguf::parse_type(name);
  if (type == GgufType::q8_0) fail("the dtype 'q8_0' is for a GGUF file, and not for a folder");
  if (type == GgufType::f32) return float32;
  return type == GgufType::f16 ? float16 : bfloat16;
}

}  // namespace

bool is_decoder_folder(const fs::path& path) {
  try {
    FolderFiles folder(path);
    // sentence-transformers makes an encoder of any model.
    if (folder.has("modules.json")) return false;
    const Config config = folder.config("config.json");
    const auto is_causal = [](const std::string& name) {
      return name.ends_with("ForCausalLM") || name.ends_with("LMHeadModel");
    };
    return decoders::find_family(config.text("model_type")) != nullptr ||
           std::ranges::any_of(config.texts("architectures"), is_causal);
  } catch (const Error&) {
    // Whoever opens the folder instead reports what is wrong with it.
    return false;
  }
}

struct DecoderFolder::State {
  explicit State(const fs::path& path) : files(path) {
    files.expect_model();
    settings = decoders::read_decoder_settings(files.config("config.json"));
    decoders::keep_chat_files(files);
    sampling = decoders::read_sampling(files.kept());
    unloaded = decoders::map_weights(files.root(), settings);
    decoder = decoders::build_decoder(settings);
    decoders::expect_fit(unloaded, *decoder);
    for (const auto& item : unloaded)
      weight_bytes += static_cast<std::int64_t>(item.second.bytes());
  }

  std::string context;
  FolderFiles files;
  decoders::Settings settings;
  SamplingDefaults sampling;
  std::shared_ptr<Decoder> decoder;
  std::int64_t weight_bytes = 0;

  /// Guards the two below.
  std::mutex mutex;
  /// Empty once the decoder has them.
  StateDict unloaded;
  /// Made at its first use, since a large tokenizer takes a second to parse.
  std::optional<io::ChatFormat> chat;
};

DecoderFolder::DecoderFolder(const fs::path& path) {
  const std::string context = "cannot load '" + path.string() + "'";
  state_ = with_context(context, [&] { return std::make_shared<State>(path); });
  state_->context = context;
}

const std::shared_ptr<Decoder>& DecoderFolder::decoder() const { return state_->decoder; }
const SamplingDefaults& DecoderFolder::sampling() const { return state_->sampling; }
std::int64_t DecoderFolder::weight_bytes() const { return state_->weight_bytes; }

const io::ChatFormat& DecoderFolder::chat() const {
  const std::lock_guard lock(state_->mutex);
  if (!state_->chat) {
    with_context(state_->context, [&] {
      state_->chat.emplace(
          decoders::read_chat_settings(state_->files.kept(), state_->settings.sizes.vocabulary));
    });
  }
  return *state_->chat;
}

std::vector<fs::path> DecoderFolder::files() const {
  std::vector<fs::path> all;
  for (const auto& file : state_->files.kept()) all.push_back(state_->files.root() / file.first);
  add_weight_files(state_->files.root(), all);
  return all;
}

NamedParameters DecoderFolder::load() const {
  const std::lock_guard lock(state_->mutex);
  if (!state_->unloaded.empty()) decoders::adopt_weights(state_->unloaded, *state_->decoder);
  state_->unloaded.clear();
  return state_->decoder->named_state();
}

void DecoderFolder::save(const NamedParameters& weights, const fs::path& path,
                         const std::string& dtype) const {
  decoders::write_folder(state_->files.kept(), state_->settings,
                         decoders::weight_sources(weights, *state_->decoder, state_->settings),
                         folder_dtype(dtype), path);
}

std::vector<std::string> DecoderFolder::save_gguf(const NamedParameters& weights,
                                                  const fs::path& path,
                                                  const std::string& dtype) const {
  const decoders::Settings& settings = state_->settings;
  const formats::GgufType type = gguf::parse_type(dtype);
  Names notes;
  formats::GgufMetadata keys = gguf::architecture_keys(settings, type, notes);
  keys.merge(gguf::vocabulary_keys(chat(), settings.sizes.vocabulary, notes));
  const auto sources = decoders::weight_sources(weights, *state_->decoder, settings);
  formats::write_gguf(keys, gguf::tensors_of(sources, settings, type), path);
  return notes;
}

void DecoderFolder::expect_writable(const fs::path& path) const { expect_writable_folder(path); }

}  // namespace oarlock::folders

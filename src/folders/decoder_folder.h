#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/chat/chat_format.h"
#include "folders/decoders/decoder.h"

namespace oarlock::folders {

/// What generation_config.json asks for.
struct SamplingDefaults {
  /// 0 is greedy.
  double temperature = 0;
  std::int64_t top_k = 0;
  double top_p = 1;
  double repetition_penalty = 1;
  /// Its other settings that would change the text, such as "num_beams".
  std::vector<std::string> not_built{};
};

/// Whether the folder's config is that of a causal language model, of a family that is built or
/// not.
bool is_decoder_folder(const std::filesystem::path& path);

/// A Transformers folder of a causal language model. Copies are the same folder.
class DecoderFolder {
 public:
  /// Reads the settings, builds the layers and maps the weights, but reads none of them.
  explicit DecoderFolder(const std::filesystem::path& path);

  /// Its parameters have no values until `load`.
  const std::shared_ptr<Decoder>& decoder() const;
  /// An error if the folder has no tokenizer.
  const io::ChatFormat& chat() const;
  const SamplingDefaults& sampling() const;
  /// Each file that the model is read from.
  std::vector<std::filesystem::path> files() const;
  /// What the weights take in their files.
  std::int64_t weight_bytes() const;

  /// Gives the decoder its weights, unless it has them. The matrices stay in their mapped files.
  /// Returns the decoder's `named_state`, in which a tied head has both its names.
  NamedParameters load() const;

  /// Writes these weights, which have the decoder's names, with the folder's settings, tokenizer
  /// and template. `dtype` is as in `job::export_model`. The head is tied unless it is a parameter
  /// of its own. Each weight's adapter, if it has one, is merged in as it is written.
  void save(const NamedParameters& weights, const std::filesystem::path& path,
            const std::string& dtype = "") const;
  /// Returns a note for each kind of input on which llama.cpp will differ.
  std::vector<std::string> save_gguf(const NamedParameters& weights,
                                     const std::filesystem::path& path,
                                     const std::string& dtype = "") const;
  /// Refuses a path that `save` would refuse, and leaves it as it is.
  void expect_writable(const std::filesystem::path& path) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace oarlock::folders

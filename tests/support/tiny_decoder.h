#pragma once

#include <string>
#include <vector>

#include "data/files.h"
#include "oarlock/state_dict.h"

namespace oarlock {

/// The folder of a small language model, whose weights follow from their names.
///
/// It has 2 layers of width 32, 4 heads (2 key heads), 272 tokens and 256 positions. Windows are 5
/// positions long, and nothing drops out. The heads of llama, gemma3_text and gpt2 are tied.
///
/// Ids below 256 are bytes. Then come `kBegin`, `kEnd` and `kTurn`, and a few merges. Texts get no
/// begin token. The template writes `<|turn|>ROLE\nCONTENT<|end|>\n` for each message.
class TinyDecoder : public io_test::Folder {
 public:
  static constexpr std::int64_t kBegin = 256;
  static constexpr std::int64_t kEnd = 257;
  static constexpr std::int64_t kTurn = 258;

  /// Each `model_type` that it takes.
  static const std::vector<std::string>& families();

  /// `changes` is a JSON merge patch for config.json.
  explicit TinyDecoder(const std::string& family = "llama", const std::string& changes = "{}",
                       DType dtype = float32);

  /// Applies a merge patch to one JSON file, and leaves the weights as they are.
  void change(const std::string& name, const std::string& changes) const;
  StateDict tensors() const;
  void set_tensors(const StateDict& tensors) const;
};

}  // namespace oarlock

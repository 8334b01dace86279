#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/text/setting.h"

namespace oarlock::io::tokenization {

/// The byte that a token such as `<0x0A>` stands for.
std::optional<char> byte_of(std::string_view token);

/// Turns tokens back into text, by undoing the spelling that the other stages gave them.
class Decoder {
 public:
  using Tokens = std::vector<std::string>;
  using Step = std::function<void(Tokens&)>;

  /// What it cannot follow is refused only by `decode`, since the ids do not depend on it.
  explicit Decoder(Setting setting);
  std::string decode(Tokens tokens) const;

 private:
  std::vector<Step> steps_;
  std::string refusal_;
};

}  // namespace oarlock::io::tokenization

#pragma once

#include <functional>
#include <string>
#include <vector>

#include "data/text/setting.h"

namespace oarlock::io::tokenization {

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

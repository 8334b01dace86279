#pragma once

#include <functional>
#include <vector>

#include "data/text/aligned_text.h"
#include "data/text/setting.h"

namespace oarlock::io::tokenization {

/// The parts of a text that the model takes one at a time. None is empty.
struct Words {
  AlignedText text;
  std::vector<Range> ranges;
};

/// Cuts a text into words, which no token crosses, and spells them as the vocabulary does.
class PreTokenizer {
 public:
  using Step = std::function<void(Words&)>;

  explicit PreTokenizer(Setting setting);
  Words split(AlignedText text) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace oarlock::io::tokenization

#pragma once

#include <functional>
#include <vector>

#include "data/text/aligned_text.h"
#include "data/text/setting.h"

namespace oarlock::io::tokenization {

/// Rewrites a text before it is cut into words: case, accents, Unicode's forms and replacements.
class Normalizer {
 public:
  explicit Normalizer(Setting setting);
  AlignedText normalize(AlignedText text) const;

 private:
  void add_step(Setting step);
  void add_bert_steps(Setting step);

  /// None is given an empty text.
  std::vector<std::function<AlignedText(AlignedText)>> steps_;
};

}  // namespace oarlock::io::tokenization

#include "data/text/truncation.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "data/unicode.h"

namespace oarlock::io::tokenization {

Truncation::Truncation(Setting setting) {
  if (setting.is_null()) return;
  max_length_ = setting.at("max_length").count();
  keeps_end_ = setting["direction"].string_or("Right") == "Left";
  const std::string strategy = setting["strategy"].string_or("LongestFirst");
  if (strategy == "OnlyFirst" || strategy == "OnlySecond") {
    only_ = strategy == "OnlyFirst" ? 0 : 1;
  } else if (strategy != "LongestFirst") {
    fail("the truncation {} is not supported", excerpt(strategy));
  }
}

void Truncation::shorten(Sequences& sequences, std::int64_t room) const {
  std::array<std::int64_t, 2> lengths{};
  for (std::size_t i = 0; i < sequences.size(); ++i) lengths[i] = std::ssize(sequences[i]);
  if (lengths[0] + lengths[1] <= room) return;
  if (only_) {
    lengths[*only_] = room - lengths[1 - *only_];
    if (lengths[*only_] <= 0 || *only_ >= sequences.size()) {
      fail("the tokenizer may shorten only the {} text, and that is not enough",
           *only_ == 0 ? "first" : "second");
    }
  } else {
    const std::size_t shorter = lengths[0] > lengths[1] ? 1 : 0;
    lengths[shorter] = std::min(lengths[shorter], room / 2);
    lengths[1 - shorter] = room - lengths[shorter];
  }
  for (std::size_t i = 0; i < sequences.size(); ++i) {
    std::vector<Token>& tokens = sequences[i];
    if (keeps_end_) tokens.erase(tokens.begin(), tokens.end() - lengths[i]);
    tokens.resize(lengths[i]);
  }
}

}  // namespace oarlock::io::tokenization

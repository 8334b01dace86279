#pragma once

#include <cstdint>
#include <optional>

#include "data/text/setting.h"
#include "data/text/token.h"

namespace oarlock::io::tokenization {

/// Shortens a text or a pair to the length that a model takes.
class Truncation {
 public:
  explicit Truncation(Setting setting);

  /// The file's, or 0 if it has none.
  std::int64_t max_length() const { return max_length_; }
  /// Leaves at most `room` tokens in all.
  void shorten(Sequences& sequences, std::int64_t room) const;

 private:
  std::int64_t max_length_ = 0;
  bool keeps_end_ = false;
  /// Of a pair, the only text to shorten. By default, the longer one goes first.
  std::optional<std::size_t> only_;
};

}  // namespace oarlock::io::tokenization

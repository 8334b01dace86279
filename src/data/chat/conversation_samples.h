#pragma once

#include <cstdint>
#include <vector>

#include "data/chat/token_samples.h"

namespace oarlock::io {

/// What the user should hear about a row or a sample.
enum class Remark : std::uint8_t {
  cut,
  left_out,
  empty_text,
  one_sample_a_turn,
  no_end_token,
  other_opening,
  typed_control_token,
  unused_tools,
  unused_message,
};

struct RowSamples {
  std::vector<TokenSample> samples;
  std::vector<Remark> remarks;
  /// As in `Example`.
  std::vector<std::string> unread{};
};

/// One sample in which each answer is trained from the end of its opening up to and with its end
/// token. The model must see each answer after the very text that would prompt it, so a template
/// that writes earlier turns otherwise once more follow gives one sample for each answer.
RowSamples conversation_samples(const Example& example, const ChatFormat& format,
                                std::int64_t max_length);

}  // namespace oarlock::io

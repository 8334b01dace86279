#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "data/chat/token_samples.h"

namespace oarlock::io {

/// Turns a text of any length into samples, in memory that does not grow with it. The tokens are
/// the text as the tokenizer's file wraps it, and then the first stop token. Each window begins
/// with BOS, or else with the token before it, so that every token is trained once.
class TextWindows {
 public:
  /// It gets each window, and the line of the text on which that begins.
  using Sink = std::function<void(TokenSample sample, std::int64_t line)>;
  TextWindows(const ChatFormat& format, std::int64_t max_length, Sink sink);

  /// The next whole characters of the text.
  void add(std::string_view text);
  /// A text without tokens gives no window.
  void finish();

 private:
  void tokenize(bool last);
  void add_token(std::int64_t id);
  void end_window();

  const ChatFormat& format_;
  std::int64_t max_length_;
  Sink sink_;

  /// The text that waits for its tokens, after `context_` bytes that have theirs.
  std::string pending_;
  std::size_t context_ = 0;
  std::size_t tokenize_at_;
  std::int64_t line_ = 1;

  TokenSample window_;
  std::int64_t window_line_ = 1;
  std::int64_t token_count_ = 0;
  std::optional<std::int64_t> last_id_;
};

}  // namespace oarlock::io

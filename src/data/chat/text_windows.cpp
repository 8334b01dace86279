#include "data/chat/text_windows.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "data/text/characters.h"

namespace oarlock::io {
namespace {

constexpr std::size_t kPieceBytes = 128U << 10U;
/// A token depends on its neighbours, so each piece is tokenized with this much text on either
/// side.
constexpr std::int64_t kMarginBytes = 2048;

/// Whether the token shares no character with the one before it.
bool is_boundary(const Encoding& tokens, std::size_t i) {
  return i == 0 || tokens.offsets[i - 1].end <= tokens.offsets[i].begin;
}

/// The last boundary that is not past `position`, or else 0.
std::size_t boundary_before(const Encoding& tokens, std::int64_t position) {
  std::size_t i = tokens.ids.empty() ? 0 : tokens.ids.size() - 1;
  while (i > 0 && (tokens.offsets[i].begin > position || !is_boundary(tokens, i))) --i;
  return i;
}

}  // namespace

TextWindows::TextWindows(const ChatFormat& format, std::int64_t max_length, Sink sink)
    : format_(format),
      max_length_(max_length),
      sink_(std::move(sink)),
      tokenize_at_(kPieceBytes),
      window_{format.text_prefix(), std::vector<bool>(format.text_prefix().size())} {
  if (max_length > 0 && max_length <= std::ssize(window_.ids))
    fail("a length of {} leaves no room after the tokens that begin a text", max_length);
}

void TextWindows::add(std::string_view text) {
  while (!text.empty()) {
    std::size_t size = std::min(text.size(), kPieceBytes);
    while (size < text.size() && tokenization::is_continuation(text[size])) ++size;
    pending_ += text.substr(0, size);
    text.remove_prefix(size);
    if (pending_.size() >= tokenize_at_) tokenize(/*last=*/false);
  }
}

void TextWindows::tokenize(bool last) {
  const Encoding tokens = format_.settings().tokenizer.encode_rendered(pending_);
  if (tokens.ids.empty()) {
    tokenize_at_ = 2 * pending_.size();
    return;
  }
  const auto context = static_cast<std::int64_t>(context_);
  const std::size_t first = context == 0 ? 0 : boundary_before(tokens, context);
  if (context > 0 && tokens.offsets[first].begin != context) {
    // A word that is longer than the margin was cut otherwise this time. A fresh start loses no
    // text.
    pending_.erase(0, std::exchange(context_, 0));
    return tokenize(last);
  }
  const std::size_t end =
      last ? tokens.ids.size()
           : std::max(first, boundary_before(tokens, std::ssize(pending_) - kMarginBytes));
  std::int64_t counted = context;
  const auto count_lines = [&](std::int64_t to) {
    for (; counted < to; ++counted) line_ += pending_[counted] == '\n' ? 1 : 0;
  };
  for (std::size_t i = first; i < end; ++i) {
    count_lines(tokens.offsets[i].begin);
    // A text that spells its own BOS does not get a second one.
    const Ints& prefix = format_.text_prefix();
    const bool repeats_prefix =
        !last_id_ && token_count_ < std::ssize(prefix) && prefix[token_count_] == tokens.ids[i];
    ++token_count_;
    if (!repeats_prefix) add_token(tokens.ids[i]);
  }
  if (last) return;
  if (end > first) {
    const std::int64_t done = tokens.offsets[end].begin;
    const std::int64_t kept = tokens.offsets[boundary_before(tokens, done - kMarginBytes)].begin;
    count_lines(done);
    pending_.erase(0, kept);
    context_ = done - kept;
  }
  tokenize_at_ = std::max(kPieceBytes, 2 * pending_.size());
}

void TextWindows::add_token(std::int64_t id) {
  if (max_length_ > 0 && std::ssize(window_.ids) == max_length_) end_window();
  window_.trained.push_back(!window_.ids.empty());
  window_.ids.push_back(id);
  last_id_ = id;
}

void TextWindows::end_window() {
  const Ints start = format_.text_prefix().empty() ? Ints{*last_id_} : format_.text_prefix();
  TokenSample full = std::exchange(window_, {start, std::vector<bool>(start.size())});
  if (full.trained.back()) sink_(std::move(full), window_line_);
  window_line_ = line_;
}

void TextWindows::finish() {
  tokenize(/*last=*/true);
  if (!last_id_) return;
  const auto end_with = [&](std::int64_t id) {
    if (last_id_ != id) add_token(id);
  };
  std::ranges::for_each(format_.text_suffix(), end_with);
  end_with(format_.settings().stop_ids.front());
  end_window();
}

}  // namespace oarlock::io

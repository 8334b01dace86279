#include "data/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <memory>
#include <new>

#include "base/error_context.h"
#include "data/text/characters.h"
#include "data/text/limits.h"
#include "data/text/regex_dialect.h"
#include "data/unicode.h"

namespace oarlock::io::tokenization {
namespace {

// A pattern may look over the whole text at one position, but may not backtrack without end.
constexpr std::size_t kStepsForAnyText = 10'000;
constexpr std::size_t kStepsPerByte = 64;
constexpr std::uint32_t kBacktrackingKib = 64 << 10;

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <class T>
Owned<T> owned(T* pointer, void (*free)(T*)) {
  if (pointer == nullptr) throw std::bad_alloc();
  return {pointer, free};
}

PCRE2_SPTR bytes_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string message_of(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

Owned<pcre2_code> compiled(const std::string& expression) {
  const auto context = owned(pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
  pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
  int error = 0;
  PCRE2_SIZE position = 0;
  pcre2_code* code =
      pcre2_compile(bytes_of(expression), expression.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &position, context.get());
  if (code == nullptr) fail("{}", message_of(error));
  // Where the system allows no JIT, PCRE2 interprets the pattern.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  return {code, pcre2_code_free};
}

void find_all(const pcre2_code* code, std::string_view text, std::vector<Range>& matches) {
  const auto match = owned(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto limits = owned(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  pcre2_set_match_limit(limits.get(),
                        static_cast<std::uint32_t>(std::min<std::size_t>(
                            kStepsForAnyText + kStepsPerByte * text.size(), INT32_MAX)));
  pcre2_set_heap_limit(limits.get(), kBacktrackingKib);
  const auto search = [&](std::size_t from, std::uint32_t options) {
    // The text is known to be UTF-8. Checking it again for each match would take quadratic time.
    return pcre2_match(code, bytes_of(text), text.size(), from, options | PCRE2_NO_UTF_CHECK,
                       match.get(), limits.get());
  };
  std::size_t last_end = std::string_view::npos;
  for (std::size_t from = 0; from <= text.size();) {
    int status = search(from, 0);
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = search(from, PCRE2_NO_JIT);
    if (status == PCRE2_ERROR_NOMATCH) return;
    if (status < 0) fail("a pattern of the tokenizer backtracks too far: {}", message_of(status));
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(match.get());
    if (ends[1] == last_end) {
      // An empty match does not count where the last one ended.
      from += from < text.size() ? first_character(text.substr(from)).size : 1;
      continue;
    }
    matches.push_back({ends[0], ends[1]});
    from = last_end = ends[1];
  }
}

}  // namespace

Pattern character_pattern(bool (*matches)(char32_t)) {
  return [matches](std::string_view text, std::vector<Range>& found) {
    for_each_character(text, [&](Character c, std::size_t at) {
      if (matches(c.code)) found.push_back({at, at + c.size});
    });
  };
}

Pattern literal_pattern(std::string literal) {
  if (literal.empty()) fail("an empty string is not supported as a pattern");
  return [literal = std::move(literal)](std::string_view text, std::vector<Range>& matches) {
    for (std::size_t at = 0; (at = text.find(literal, at)) != std::string_view::npos;) {
      matches.push_back({at, at + literal.size()});
      at += literal.size();
    }
  };
}

Pattern regex_pattern(std::string_view expression) {
  return with_context("the pattern " + excerpt(expression),
                      [&] { return pcre2_pattern(in_pcre2_dialect(expression)); });
}

Pattern pcre2_pattern(const std::string& expression) {
  const std::shared_ptr<const pcre2_code> code = compiled(expression);
  return [code](std::string_view text, std::vector<Range>& matches) {
    if (!text.empty()) find_all(code.get(), text, matches);
  };
}

Pattern read_pattern(Setting setting) {
  const bool regex = !setting["Regex"].is_null();
  const std::string& text = setting.at(regex ? "Regex" : "String").string();
  check_size(text.size(), kLongestPattern, "bytes in a pattern");
  return regex ? regex_pattern(text) : literal_pattern(text);
}

}  // namespace oarlock::io::tokenization

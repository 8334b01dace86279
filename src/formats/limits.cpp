#include "formats/limits.h"

#include <algorithm>
#include <filesystem>
#include <limits>

#include "base/error.h"
#include "base/ints.h"

namespace oarlock::formats {
namespace {

constexpr std::int64_t kMostTensorBytes = std::int64_t{1} << 56;
constexpr std::int64_t kLargestPackingRatio = 200;
constexpr int kDeepestJson = 64;

}  // namespace

std::int64_t stored_bytes(const Ints& shape, std::int64_t element_bytes) {
  if (shape.size() > kMaxRank) fail("it has {} axes; the limit is {}", shape.size(), kMaxRank);
  // An axis of 0 must not hide an overflow among the others.
  std::int64_t span = element_bytes;
  for (const std::int64_t size : shape) {
    if (size > kMostTensorBytes / span) fail("no file can hold its shape, {}", to_string(shape));
    span *= std::max<std::int64_t>(size, 1);
  }
  return element_count(shape) * element_bytes;
}

UnpackLimit::UnpackLimit(std::string path, std::int64_t allowance) : path_(std::move(path)) {
  std::error_code is_pipe;
  const auto packed = static_cast<std::int64_t>(std::filesystem::file_size(path_, is_pipe));
  bytes_ = is_pipe ? std::numeric_limits<std::int64_t>::max()
                   : std::max(allowance, checked_multiply(packed, kLargestPackingRatio));
}

void UnpackLimit::refuse() const {
  fail(
      "{} unpacks to more than the limit of {} MiB for a file of its size. If you trust it, store "
      "it without compression",
      path_, bytes_ >> 20);
}

void check_json_nesting(std::string_view text) {
  std::int64_t depth = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (quoted) continue;
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > kDeepestJson) {
      fail("its JSON is nested too deeply; the limit is {} levels", kDeepestJson);
    }
  }
}

}  // namespace oarlock::formats

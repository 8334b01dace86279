// Finds what a person needs to recognise a sample: its file and its photo, or its line and its
// text.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <string_view>

#include "base/ints.h"
#include "data/encoding.h"
#include "job/scoring.h"
#include "oarlock/io/image.h"

namespace oarlock::job {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMostBytes = 300;

/// The lines from `first` up to but without `end`, counting from 1, as one line of bounded length.
std::string quote(std::string_view text, std::int64_t first, std::int64_t end) {
  std::string quoted;
  for (std::int64_t line = 1; line < end && !text.empty() && quoted.size() <= kMostBytes; ++line) {
    const std::size_t length = std::min(text.find_first_of("\r\n"), text.size());
    if (line >= first && length > 0)
      quoted.append(quoted.empty() ? "" : " ")
          .append(text.substr(0, std::min(length, kMostBytes + 1)));
    text.remove_prefix(length);
    if (!text.empty()) text.remove_prefix(text.starts_with("\r\n") ? 2 : 1);
  }
  std::ranges::replace(quoted, '\t', ' ');
  if (quoted.size() <= kMostBytes) return quoted;
  std::size_t cut = kMostBytes;
  // A character of UTF-8 must stay whole.
  while (cut > 0 && (static_cast<unsigned char>(quoted[cut]) & 0xC0) == 0x80) --cut;
  return quoted.substr(0, cut) + "…";
}

void quote_lines(const ScoredData& scored, report::Assessment& assessment) {
  const Ints& lines = scored.data.lines;
  std::vector<std::string> notes_told_before;
  // A pipe cannot be read again.
  const std::string text = fs::is_regular_file(scored.path)
                               ? io::read_text(scored.path, scored.encoding, notes_told_before)
                               : "";
  assessment.header = quote(text, lines.front() - 1, lines.front());
  for (report::Mistake& mistake : assessment.mistakes) {
    const std::int64_t line = lines[mistake.sample];
    const bool is_last = mistake.sample + 1 == std::ssize(lines);
    mistake.name = fmt::format("line {}", line);
    mistake.text = quote(text, line, is_last ? INT64_MAX : lines[mistake.sample + 1]);
  }
}

/// An image that is stored as numbers, stretched from black to white. None if it is no image.
Tensor picture_of(const io::Data& data, std::int64_t index) {
  const Ints& shape = data.schema.image_shape;
  if (shape.size() != 3 || (shape[0] != 1 && shape[0] != 3)) return {};
  const Tensor stored = data.dataset->sample(index).front().converted(float32);
  if (stored.size() != element_count(shape)) return {};
  const auto values = stored.span<const float>();
  const auto [low, high] = std::ranges::minmax(values);
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return {};
  const bool interleaved =
      stored.shape() != shape &&
      (data.schema.channels_last || stored.shape() == Ints{shape[1], shape[2], shape[0]});
  const std::int64_t pixels = shape[1] * shape[2];
  Tensor image(shape, uint8);
  for (std::int64_t i = 0; i < image.size() && high > low; ++i) {
    const float value = values[interleaved ? i % pixels * shape[0] + i / pixels : i];
    image.span<std::uint8_t>()[i] = std::lround(255 * (value - low) / (high - low));
  }
  return image;
}

}  // namespace

void show_mistakes(const ScoredData& scored, report::Assessment& assessment) {
  const io::Data& data = scored.data;
  if (assessment.mistakes.empty()) return;
  if (!data.lines.empty()) return quote_lines(scored, assessment);
  for (report::Mistake& mistake : assessment.mistakes) {
    if (data.sample_names.empty()) {
      mistake.name = fmt::format("sample {}", mistake.sample);
      mistake.image = picture_of(data, mistake.sample);
      continue;
    }
    // Only with its class's folder, since a report is passed on.
    const fs::path file = data.sample_names[mistake.sample];
    mistake.name = file.parent_path().filename() / file.filename();
    mistake.image = io::read_image(file);
  }
}

}  // namespace oarlock::job

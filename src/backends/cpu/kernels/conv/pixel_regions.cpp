#include "backends/cpu/kernels/conv/pixel_regions.h"

#include <algorithm>

#include "backends/cpu/kernels/blocking.h"
#include "base/ints.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

// So many floats of the source and the result stay in the second-level cache.
constexpr int64_t kBandFloats = 65536;
// A long filter has many regions, whose register tiles a short band would leave empty.
constexpr int64_t kPixelsPerRegion = 12;

/// The indices of the positions of `run` that lie in `positions`.
Range indices_within(const TapRuns& axis, const TapRun& run, Range positions) {
  const auto index = [&](int64_t position) {
    const int64_t distance = std::max<int64_t>(position - run.first, 0);
    // Most steps are 1, and a division is slow.
    return std::min(axis.position_step > 1 ? ceil_div(distance, axis.position_step) : distance,
                    run.count);
  };
  return {index(positions.begin), index(positions.end)};
}

}  // namespace

PixelRegions::PixelRegions(const ConvProblem& problem, int64_t least_pixels, int parts)
    : rows_(problem.shape.rows, problem.pass),
      columns_(problem.shape.columns, problem.pass),
      filter_width_(problem.shape.columns.kernel),
      source_channels_(problem.shape.in_channels),
      result_channels_(problem.shape.out_channels),
      pixels_(problem.shape.batch * rows_.result_size * columns_.result_size) {
  if (problem.pass == ConvPass::kDataGradient) std::swap(source_channels_, result_channels_);
  const ConvShape& s = problem.shape;
  const int64_t floats = s.in_pixels() * s.in_channels + s.out_pixels() * s.out_channels;
  const int64_t least =
      std::max(least_pixels, kPixelsPerRegion * std::ssize(rows_.runs) * std::ssize(columns_.runs));
  bands_ = round_up(std::min(ceil_div(floats, kBandFloats), ceil_div(pixels_, least)), parts);
}

int64_t PixelRegions::most_regions() const {
  return std::min(ceil_div(pixels_, bands_), std::ssize(rows_.runs) * std::ssize(columns_.runs));
}

int64_t PixelRegions::bytes() const {
  return most_regions() * int64_t{sizeof(PixelRegion)} +
         ceil_div(pixels_, bands_) * int64_t{sizeof(PixelOffsets)};
}

std::span<const PixelRegion> PixelRegions::list(Range band, void* memory) const {
  auto* const regions = static_cast<PixelRegion*>(memory);
  auto* next = reinterpret_cast<PixelOffsets*>(regions + most_regions());
  std::size_t count = 0;
  for (const TapRun& rows : rows_.runs) {
    for (const TapRun& columns : columns_.runs) {
      PixelOffsets* const first = next;
      next = list_pixels(band, rows, columns, first);
      if (next == first) continue;
      const TapCursor taps(
          rows.first_tap * filter_width_ + columns.first_tap,
          {rows.taps, rows_.tap_source_step * columns_.source_size * source_channels_,
           rows_.tap_step * filter_width_},
          {columns.taps, columns_.tap_source_step * source_channels_, columns_.tap_step});
      regions[count++] = {{first, next}, taps};
    }
  }
  return {regions, count};
}

PixelOffsets* PixelRegions::list_pixels(Range band, const TapRun& rows, const TapRun& columns,
                                        PixelOffsets* list) const {
  const int64_t height = rows_.result_size;
  const int64_t width = columns_.result_size;
  const PixelOffsets step{columns_.position_source_step * source_channels_,
                          columns_.position_step * result_channels_};
  // Lines are rows that count through the whole batch.
  const Range lines{band.begin / width, ceil_div(band.end, width)};
  for (int64_t image = lines.begin / height; image * height < lines.end; ++image) {
    const Range down = indices_within(rows_, rows, shifted(lines, -image * height));
    for (int64_t y = down.begin; y < down.end; ++y) {
      const int64_t line = image * height + rows.first + y * rows_.position_step;
      const int64_t source_line =
          image * rows_.source_size + rows.source + y * rows_.position_source_step;
      const PixelOffsets first{
          (source_line * columns_.source_size + columns.source) * source_channels_,
          (line * width + columns.first) * result_channels_};
      const Range across = indices_within(columns_, columns, shifted(band, -line * width));
      for (int64_t x = across.begin; x < across.end; ++x)
        *list++ = {first.source + x * step.source, first.result + x * step.result};
    }
  }
  return list;
}

}  // namespace oarlock::cpu

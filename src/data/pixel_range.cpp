#include "data/pixel_range.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "data/scaling.h"

namespace oarlock::io {
namespace {

constexpr double kByteWhite = 255;
/// Resizing and rounding may take a pixel a little out of its range.
constexpr double kOvershoot = 0.01;
/// How far a whole number may be off once a scaling has been undone.
constexpr double kRounding = 1e-3;
/// Numbers up to this are likelier to be counts or measurements than very dark pixels.
constexpr double kDarkestWhite = 16;

struct Bounds {
  double low = 0;
  double high = 0;
  /// Fractions above 1 are likelier to be measurements than pixels.
  bool are_whole = true;

  PixelRange range() const {
    if (low >= -kOvershoot && high <= 1 + kOvershoot) return PixelRange::unit;
    const bool fits_bytes = are_whole && low >= 0 && high <= kByteWhite;
    return fits_bytes && high > kDarkestWhite ? PixelRange::bytes : PixelRange::other;
  }
};

Bounds bounds_of(const Tensor& values) {
  Bounds bounds;
  const auto add = [&](double value) {
    bounds = {std::min(bounds.low, value), std::max(bounds.high, value),
              bounds.are_whole && std::abs(value - std::round(value)) < kRounding};
  };
  if (values.dtype() == float32) {
    std::ranges::for_each(values.span<const float>(), add);
  } else {
    for (std::int64_t i = 0; i < values.size(); ++i) add(values.at(i));
  }
  return bounds;
}

void expect_range(const Bounds& found, PixelRange trained) {
  if (trained == PixelRange::unit && found.range() == PixelRange::bytes) {
    fail(
        "these numbers go up to {:g}, but the model was trained on pixels from 0 to 1: divide them "
        "by 255, or save them as an array of uint8",
        found.high);
  }
  if (trained == PixelRange::bytes && found.range() == PixelRange::unit && !found.are_whole) {
    fail(
        "these numbers lie between 0 and 1, but the model was trained on pixels from 0 to 255: "
        "multiply them by 255");
  }
}

}  // namespace

Normalization scaling_of_plain_pixels(const std::string& path, const DataOptions& options,
                                      const ModelNeeds& needs, Schema& schema) {
  if (needs.asks_for_scaling) {
    fail(
        "{} holds pixels, and the model does not say how it wants them scaled. Give the --mean and "
        "--std that it was trained with, for pixels from 0 to 1. ImageNet's are --mean "
        "0.485,0.456,0.406 --std 0.229,0.224,0.225. For -1 to 1 give --mean 0.5 --std 0.5, for 0 "
        "to 1 --mean 0 --std 1, and for 0 to 255 --std 0.00392157",
        path);
  }
  if (!options.schema) {
    schema.pixel_range =
        needs.pixel_range == PixelRange::unknown ? PixelRange::unit : needs.pixel_range;
  }
  if (schema.pixel_range == PixelRange::other) {
    fail(
        "the model was trained on arrays that were scaled already, so nothing says how to scale "
        "the pixels of {}: give the --mean and --std that made those arrays from pixels between 0 "
        "and 1, or save arrays of floats in the same way",
        path);
  }
  Normalization scaling = schema.scaling;
  if (schema.pixel_range != PixelRange::bytes) return scaling;
  for (double& mean : scaling.mean) mean /= kByteWhite;
  for (double& deviation : scaling.std) deviation /= kByteWhite;
  return scaling;
}

void follow_pixel_range(const Tensor& values, const DataOptions& options, const ModelNeeds& needs,
                        Schema& schema) {
  const Bounds found = bounds_of(values);
  if (options.schema) return expect_range(found, schema.pixel_range);
  schema.pixel_range = found.range();
  if (needs.pixel_range == PixelRange::unit && schema.pixel_range != PixelRange::unit &&
      !is_identity(schema.scaling)) {
    fail(
        "these numbers run from {:g} to {:g}, but the model's own mean and std are for pixels from "
        "0 to 1. Bring them into that range, or if they are normalised already, give --mean 0 "
        "--std 1",
        found.low, found.high);
  }
}

void expect_pixel_range(const Dataset& table, const Schema& trained) {
  constexpr std::int64_t kMostRows = 256;
  const Normalization& scaling = trained.scaling;
  if (scaling.mean.size() != 1 || scaling.std.size() != 1) return;
  const std::int64_t count = std::min(table.size(), kMostRows);
  Ints rows;
  for (std::int64_t i = 0; i < count; ++i) rows.push_back(i * table.size() / count);
  // The reader has scaled the rows already.
  Tensor values = table.batch(rows).front().converted(float32).clone();
  for (float& value : values.span<float>())
    value = static_cast<float>(value * scaling.std[0] + scaling.mean[0]);
  expect_range(bounds_of(values), trained.pixel_range);
}

}  // namespace oarlock::io

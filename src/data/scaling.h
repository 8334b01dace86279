#pragma once

#include <span>
#include <string_view>

#include "oarlock/io.h"

/// Shifting by a mean, and dividing by a deviation.
namespace oarlock::io {

inline bool is_identity(const Normalization& scaling) {
  return scaling.mean == Normalization().mean && scaling.std == Normalization().std;
}

/// With one number for each of `count` channels or columns, as `unit` calls them.
Normalization spread(const Normalization& scaling, std::int64_t count, std::string_view unit);
/// Of uint8 or float32 images whose last axes are C, H and W, by a scaling that has been spread.
Tensor normalized(const Tensor& images, const Normalization& scaling);
/// [N, width], from the rows of a table.
Tensor scaled_rows(std::span<const double> values, std::int64_t width, const Normalization& given,
                   DType dtype);
/// The mean and the deviation of each column of those rows.
Normalization moments(std::span<const double> values, std::size_t width);

}  // namespace oarlock::io

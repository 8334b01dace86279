#pragma once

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
/// Scales an array [N, width] by column. If it has that dtype already, it is changed in place.
Tensor scaled_rows(const Tensor& rows, const Normalization& given, DType dtype);

/// The mean and the deviation of the numbers that it is given one by one. NaN counts as a gap.
class Moments {
 public:
  void add(double value);
  double mean() const { return mean_; }
  /// 1 if the numbers are all equal, so that dividing by it is safe.
  double deviation() const;
  bool has_gaps() const { return has_gaps_; }
  /// From the smallest number to the largest.
  double range() const { return highest_ - lowest_; }
  bool has_fractions() const { return has_fractions_; }

 private:
  double count_ = 0;
  double mean_ = 0;
  double squares_ = 0;
  double lowest_ = 0;
  double highest_ = 0;
  bool has_gaps_ = false;
  bool has_fractions_ = false;
};

}  // namespace oarlock::io

#pragma once

#include <optional>

#include "oarlock/tensor.h"

/// What the numbers of a float tensor show about where they came from.
namespace oarlock::onnx {

bool is_float(const Tensor& tensor);

/// It holds one number throughout.
bool is_uniform(const Tensor& tensor);
bool is_filled_with(const Tensor& tensor, double number);

/// It holds an infinity, or a number far below any weight.
bool hides_scores(const Tensor& tensor);

/// Zeros beside ones, or beside a number low enough to hide a score from a softmax.
bool is_mask(const Tensor& tensor);

/// A table of positions, whose first column is the sine or the cosine of the row's number.
bool is_sinusoidal(const Tensor& tensor);

/// Three or more numbers that rise by equal steps.
bool is_evenly_spaced(const Tensor& tensor);

/// Many whole numbers and halves, not all equal, such as a detector's anchors and strides.
bool is_grid(const Tensor& tensor);

/// The row of a matrix that is all zeros, if it has exactly one.
std::optional<std::int64_t> only_zero_row(const Tensor& tensor);

bool are_equal(const Tensor& a, const Tensor& b);
bool is_transpose_of(const Tensor& a, const Tensor& b);

/// The first slice along `axis`, if all slices are equal. Otherwise undefined.
Tensor repeated_slice(const Tensor& tensor, std::size_t axis);

}  // namespace oarlock::onnx

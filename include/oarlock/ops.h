#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "oarlock/tensor.h"
#include "oarlock/variable.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

/// Tensor functions. Each adds ops to the current program. Operands broadcast as in NumPy and are
/// promoted to a common dtype; a negative axis counts from the end.
namespace oarlock {

// Sources.
Variable constant(const Tensor& value, CallSite = {});
Variable full(const Shape& shape, const Operand& value, DType dtype = float32, CallSite = {});
Variable zeros(const Shape& shape, DType dtype = float32, CallSite = {});
Variable ones(const Shape& shape, DType dtype = float32, CallSite = {});
Variable full_like(const Operand& x, const Operand& value);
/// 0, 1, ..., count - 1.
Variable arange(const Dim& count, DType dtype = int64, CallSite = {});
/// New numbers at each run.
Variable uniform(const Shape& shape, double low = -1, double high = 1, DType dtype = float32,
                 CallSite = {});
Variable normal(const Shape& shape, double mean = 0, double std = 1, DType dtype = float32,
                CallSite = {});

// Arithmetic. Division and the functions of analysis turn integers into float32.
Variable add(const Operand& x, const Operand& y);
Variable subtract(const Operand& x, const Operand& y);
Variable multiply(const Operand& x, const Operand& y);
Variable divide(const Operand& x, const Operand& y);
/// Rounds down. An integer divided by zero gives zero.
Variable floor_divide(const Operand& x, const Operand& y);
/// Has the sign of `y`.
Variable remainder(const Operand& x, const Operand& y);
Variable pow(const Operand& x, const Operand& y);
Variable maximum(const Operand& x, const Operand& y);
Variable minimum(const Operand& x, const Operand& y);
Variable add_n(const Variables& terms, CallSite = {});
Variable neg(const Operand& x);
Variable abs(const Operand& x);
Variable sign(const Operand& x);
Variable square(const Operand& x);
Variable reciprocal(const Operand& x);
Variable sqrt(const Operand& x);
Variable rsqrt(const Operand& x);
Variable exp(const Operand& x);
Variable log(const Operand& x);
Variable log1p(const Operand& x);
Variable tanh(const Operand& x);
Variable sigmoid(const Operand& x);
Variable erf(const Operand& x);
Variable sin(const Operand& x);
Variable cos(const Operand& x);
Variable floor(const Operand& x);
Variable ceil(const Operand& x);
/// Halves go to the even neighbour.
Variable round(const Operand& x);
/// The gradient passes strictly between the bounds.
Variable clip(const Operand& x, std::optional<double> low, std::optional<double> high);
/// A float becomes an integer by dropping its fraction, and saturates; NaN becomes 0.
Variable cast(const Operand& x, DType dtype);
/// The same value, with no gradient.
Variable detach(const Operand& x);

// Comparisons and logic.
Variable equal(const Operand& x, const Operand& y);
Variable not_equal(const Operand& x, const Operand& y);
Variable less_than(const Operand& x, const Operand& y);
Variable less_equal(const Operand& x, const Operand& y);
Variable greater_than(const Operand& x, const Operand& y);
Variable greater_equal(const Operand& x, const Operand& y);
Variable logical_and(const Operand& x, const Operand& y);
Variable logical_or(const Operand& x, const Operand& y);
Variable logical_xor(const Operand& x, const Operand& y);
Variable logical_not(const Operand& x);
Variable where(const Operand& condition, const Operand& x, const Operand& y);

Variable operator-(const Operand& x);
Variable operator+(const Operand& x, const Operand& y);
Variable operator-(const Operand& x, const Operand& y);
Variable operator*(const Operand& x, const Operand& y);
Variable operator/(const Operand& x, const Operand& y);
Variable operator<(const Operand& x, const Operand& y);
Variable operator<=(const Operand& x, const Operand& y);
Variable operator>(const Operand& x, const Operand& y);
Variable operator>=(const Operand& x, const Operand& y);

// Reductions. No axes means all of them. Tied maxima share the gradient.
/// Sums of bool and of narrow integers are int64.
Variable sum(const Operand& x, const Ints& axes = {}, bool keepdim = false);
Variable mean(const Operand& x, const Ints& axes = {}, bool keepdim = false);
Variable amax(const Operand& x, const Ints& axes = {}, bool keepdim = false);
Variable amin(const Operand& x, const Ints& axes = {}, bool keepdim = false);
Variable any(const Operand& x, const Ints& axes = {}, bool keepdim = false);
Variable all(const Operand& x, const Ints& axes = {}, bool keepdim = false);
Variable variance(const Operand& x, const Ints& axes = {}, bool unbiased = true,
                  bool keepdim = false);
Variable logsumexp(const Operand& x, const Ints& axes = {}, bool keepdim = false);
Variable cumsum(const Operand& x, std::int64_t axis);
/// The first of tied positions. With no axis, the position in the flattened tensor.
Variable argmax(const Operand& x, std::optional<std::int64_t> axis = {}, bool keepdim = false);
Variable argmin(const Operand& x, std::optional<std::int64_t> axis = {}, bool keepdim = false);

struct TopK {
  Variable values;
  Variable indices;
};
/// Sorted; NaN counts as the largest value.
TopK topk(const Operand& x, const Dim& k, std::int64_t axis = -1, bool largest = true);

// Movement.
/// One size may be -1, to be worked out. A 0 keeps the size of that axis of `x`.
Variable reshape(const Operand& x, const Shape& shape);
Variable flatten(const Operand& x, std::int64_t start_axis = 0, std::int64_t stop_axis = -1);
/// With no axes, drops every axis of size 1.
Variable squeeze(const Operand& x, const Ints& axes = {});
/// `axes` are positions in the result.
Variable unsqueeze(const Operand& x, const Ints& axes);
Variable transpose(const Operand& x, const Ints& permutation);
Variable swap_axes(const Operand& x, std::int64_t first, std::int64_t second);
Variable move_axis(const Operand& x, std::int64_t from, std::int64_t to);
/// A -1 keeps the size of that axis of `x`.
Variable broadcast_to(const Operand& x, const Shape& shape);
Variable tile(const Operand& x, const Shape& repeats);
/// Python's `start:stop:step` on one axis. Negative numbers count from the end, and bounds are
/// clamped.
Variable slice(const Operand& x, std::int64_t axis, const std::optional<Dim>& start,
               const std::optional<Dim>& stop, std::int64_t step = 1);
/// `x[index]` on one axis, which is dropped.
Variable select(const Operand& x, std::int64_t axis, const Dim& index);
Variable flip(const Operand& x, const Ints& axes);
/// One of `sizes` may be -1, for the rest.
Variables split(const Operand& x, const Shape& sizes, std::int64_t axis = 0);
/// Into equal parts.
Variables chunk(const Operand& x, std::int64_t parts, std::int64_t axis = 0);
Variable concat(const Variables& parts, std::int64_t axis = 0, CallSite = {});
Variable stack(const Variables& parts, std::int64_t axis = 0, CallSite = {});
/// `before` and `after` have one amount for each axis.
Variable pad(const Operand& x, const Shape& before, const Shape& after, double value = 0);
Variable tril(const Operand& x, std::int64_t diagonal = 0);
Variable triu(const Operand& x, std::int64_t diagonal = 0);

// Indexing. An index outside [0, size) stops the run before any state changes.
/// The slices of `x` at `indices` along `axis`, which the axes of `indices` replace.
Variable gather(const Operand& x, const Operand& indices, std::int64_t axis = 0);
/// `x` with `updates` added to the slices that `gather` would read. Repeated indices all count.
Variable scatter_add(const Operand& x, const Operand& indices, const Operand& updates,
                     std::int64_t axis = 0);
/// One element for each of `indices`, which has the rank of `x`.
Variable take_along_axis(const Operand& x, const Operand& indices, std::int64_t axis);
/// `x` with `updates` added to the elements that `take_along_axis` would read.
Variable add_along_axis(const Operand& x, const Operand& indices, const Operand& updates,
                        std::int64_t axis);

/// NumPy's matmul: leading axes are batches, and broadcast.
Variable matmul(const Operand& x, const Operand& y, bool transpose_x = false,
                bool transpose_y = false);

}  // namespace oarlock

OARLOCK_API_END

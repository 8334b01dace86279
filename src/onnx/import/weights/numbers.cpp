#include "onnx/import/weights/numbers.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/host_tensors.h"
#include "base/ints.h"

namespace oarlock::onnx {
namespace {

/// Calls `read` with the elements, in whichever width they have.
auto with_numbers(const Tensor& tensor, const auto& read) {
  const Tensor wide = widened(tensor);
  return wide.dtype() == float64 ? read(wide.span<const double>()) : read(wide.span<const float>());
}

bool all_numbers(const Tensor& tensor, const auto& holds) {
  return with_numbers(tensor, [&](auto all) { return std::all_of(all.begin(), all.end(), holds); });
}

/// Whether each element of `a` equals the element of `b` at `place_in_b` of its position.
bool all_equal(const Tensor& a, const Tensor& b, const auto& place_in_b) {
  // Most pairs differ at once, and need not be widened.
  for (std::int64_t i = 0; i < std::min<std::int64_t>(a.size(), 4); ++i) {
    if (a.at(i) != b.at(place_in_b(i))) return false;
  }
  const Tensor wide = widened(b);
  return with_numbers(a, [&]<class T>(std::span<const T> left) {
    if (wide.dtype() != dtype_of<T>()) return false;
    const auto right = wide.span<const T>();
    for (std::int64_t i = 0; i < a.size(); ++i) {
      if (left[i] != right[place_in_b(i)]) return false;
    }
    return true;
  });
}

}  // namespace

bool is_float(const Tensor& tensor) { return tensor.defined() && is_floating(tensor.dtype()); }

bool is_uniform(const Tensor& tensor) {
  return tensor.size() < 2 || is_filled_with(tensor, tensor.at(0));
}

bool is_filled_with(const Tensor& tensor, double number) {
  return all_numbers(tensor, [&](double x) { return x == number; });
}

bool hides_scores(const Tensor& tensor) {
  constexpr double kBelowAnyWeight = -1e8;
  return !all_numbers(tensor, [](double x) { return !std::isinf(x) && !(x <= kBelowAnyWeight); });
}

bool is_mask(const Tensor& tensor) {
  constexpr double kHiding = -100;
  if (is_filled_with(tensor, 0) || is_filled_with(tensor, 1)) return false;
  return all_numbers(tensor, [](double x) { return x == 0 || x <= kHiding; }) ||
         all_numbers(tensor, [](double x) { return x == 0 || x == 1; });
}

bool is_sinusoidal(const Tensor& tensor) {
  const std::int64_t width = tensor.shape().size() < 2 ? tensor.size() : tensor.shape().back();
  const std::int64_t rows = std::min<std::int64_t>(tensor.size() / width, 8);
  bool sines = rows > 2;
  bool cosines = sines;
  for (std::int64_t row = 0; row < rows; ++row) {
    sines = sines && std::abs(tensor.at(row * width) - std::sin(row)) < 1e-3;
    cosines = cosines && std::abs(tensor.at(row * width) - std::cos(row)) < 1e-3;
  }
  return sines || cosines;
}

bool is_evenly_spaced(const Tensor& tensor) {
  if (tensor.size() < 3) return false;
  const double first = tensor.at(0);
  const double step = (tensor.at(tensor.size() - 1) - first) / double(tensor.size() - 1);
  for (std::int64_t i = 1; i < tensor.size(); ++i) {
    if (!(std::abs(tensor.at(i) - first - step * double(i)) < 1e-3 * step)) return false;
  }
  return true;
}

bool is_grid(const Tensor& tensor) {
  // A few round numbers may as well be first values that someone chose.
  constexpr std::int64_t kFew = 8;
  return tensor.size() > kFew && !is_uniform(tensor) &&
         all_numbers(tensor, [](double x) { return 2 * x == std::round(2 * x); });
}

std::optional<std::int64_t> only_zero_row(const Tensor& tensor) {
  if (tensor.shape().size() != 2 || tensor.shape()[0] < 2 || tensor.shape()[1] < 2) return {};
  const std::int64_t width = tensor.shape()[1];
  std::optional<std::int64_t> found;
  for (std::int64_t row = 0; row < tensor.shape()[0]; ++row) {
    std::int64_t zeros = 0;
    while (zeros < width && tensor.at(row * width + zeros) == 0) ++zeros;
    if (zeros == width && std::exchange(found, row)) return {};
  }
  return found;
}

bool are_equal(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && all_equal(a, b, [](std::int64_t i) { return i; });
}

bool is_transpose_of(const Tensor& a, const Tensor& b) {
  const Ints& shape = a.shape();
  if (shape.size() != 2 || b.shape() != Ints{shape[1], shape[0]}) return false;
  return all_equal(a, b, [&](std::int64_t i) { return i % shape[1] * shape[0] + i / shape[1]; });
}

Tensor repeated_slice(const Tensor& tensor, std::size_t axis) {
  Ints shape = tensor.shape();
  const std::int64_t count = std::exchange(shape[axis], 1);
  const std::int64_t run = element_count(Ints(shape.begin() + std::ptrdiff_t(axis), shape.end()));
  return with_numbers(tensor, [&]<class T>(std::span<const T> all) {
    std::vector<T> slice;
    for (std::int64_t start = 0; start < tensor.size(); start += count * run) {
      const auto block = all.subspan(start, count * run);
      if (!std::equal(block.begin() + run, block.end(), block.begin())) return Tensor();
      slice.insert(slice.end(), block.begin(), block.begin() + run);
    }
    return Tensor(shape, slice);
  });
}

}  // namespace oarlock::onnx

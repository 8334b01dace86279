#include "oarlock/tensor.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/dtype.h"
#include "base/ints.h"
#include "base/memory.h"

namespace oarlock {
namespace {

// A long double holds every int64 and every double on the platforms that we build for.
template <class To>
bool holds_exactly(long double value) {
  if constexpr (kIsFloating<To>) {
    return static_cast<To>(value) == value;
  } else {
    return value >= std::numeric_limits<To>::min() && value <= std::numeric_limits<To>::max() &&
           value == std::floor(value);
  }
}

template <class To, class From>
To convert(From value) {
  if constexpr (!kIsFloating<To> || !kIsFloating<From>) {
    if (!holds_exactly<To>(value)) {
      fail("the {} value {} cannot be held exactly by {}", to_string(dtype_of<From>()), +value,
           to_string(dtype_of<To>()));
    }
  }
  return static_cast<To>(value);
}

// Whole models are widened this way, and a lookup is several times as fast as the arithmetic.
template <class Narrow>
void widen(std::span<const Narrow> from, float* to) {
  static const std::vector<float> values = [] {
    std::vector<float> all(std::size_t{1} << 16U);
    Narrow half{};
    for (float& value : all) {
      value = half;
      ++half.bits;
    }
    return all;
  }();
  const float* table = values.data();
  for (const Narrow& half : from) *to++ = table[half.bits];
}

}  // namespace

Tensor::Tensor(Ints shape, DType dtype) : Tensor(uninitialized(std::move(shape), dtype)) {
  std::memset(data(), 0, bytes());
}

Tensor Tensor::uninitialized(Ints shape, DType dtype) {
  const auto element_bytes = static_cast<std::int64_t>(size_of(dtype));
  const auto storage = allocate_host(checked_multiply(element_count(shape), element_bytes));
  return borrow(storage.get(), std::move(shape), dtype, storage);
}

Tensor Tensor::full(Ints shape, double value, DType dtype) {
  Tensor tensor = uninitialized(std::move(shape), dtype);
  visit_dtype(dtype, [&]<class T>(T) { std::ranges::fill(tensor.span<T>(), convert<T>(value)); });
  return tensor;
}

Tensor Tensor::borrow(void* data, Ints shape, DType dtype, const std::shared_ptr<void>& owner) {
  Tensor tensor;
  tensor.size_ = element_count(shape);
  if (data == nullptr && tensor.size_ > 0) fail("a tensor cannot borrow a null pointer");
  tensor.shape_ = std::move(shape);
  tensor.dtype_ = dtype;
  tensor.data_ = std::shared_ptr<void>(owner, data);
  return tensor;
}

std::size_t Tensor::bytes() const { return defined() ? size_ * size_of(dtype_) : 0; }

double Tensor::at(std::int64_t position) const {
  if (position < 0 || position >= size_) {
    fail("position {} is outside a tensor of shape {}", position, to_string(shape_));
  }
  return visit_dtype(dtype_, [&]<class T>(T) { return static_cast<double>(span<T>()[position]); });
}

double Tensor::item() const {
  if (size_ != 1) fail("item() needs one element, but the shape is {}", to_string(shape_));
  return at(0);
}

Tensor Tensor::clone() const {
  if (!defined()) return {};
  Tensor copy = uninitialized(shape_, dtype_);
  if (size_ > 0) std::memcpy(copy.data(), data(), bytes());
  return copy;
}

Tensor Tensor::reshaped(Ints shape) const {
  if (element_count(shape) != size_) {
    fail("cannot reshape a tensor of shape {} to {}", to_string(shape_), to_string(shape));
  }
  return borrow(data(), std::move(shape), dtype_, data_);
}

Tensor Tensor::converted(DType dtype) const {
  if (dtype == dtype_) return *this;
  Tensor result = uninitialized(shape_, dtype);
  visit_dtype(dtype_, [&]<class From>(From) {
    visit_dtype(dtype, [&]<class To>(To) {
      To* out = result.span<To>().data();
      if constexpr (std::is_class_v<From> && std::is_same_v<To, float>) {
        widen(span<const From>(), out);
      } else {
        for (const From value : span<From>()) *out++ = convert<To>(value);
      }
    });
  });
  return result;
}

void Tensor::expect_dtype(DType dtype) const {
  if (!defined()) fail("the tensor holds nothing");
  if (dtype != dtype_) fail("the tensor holds {}, not {}", to_string(dtype_), to_string(dtype));
}

void Tensor::expect_size(std::size_t size) const {
  if (static_cast<std::int64_t>(size) != size_) {
    fail("shape {} needs {} values, but {} were given", to_string(shape_), size_, size);
  }
}

}  // namespace oarlock

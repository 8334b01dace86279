#include "backends/reference/array.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/dtype.h"

namespace oarlock::reference {
namespace {

template <class T>
T load(const std::byte* address) {
  if constexpr (std::is_same_v<T, bool>) {
    return *address != std::byte{0};
  } else {
    T value;
    std::memcpy(&value, address, sizeof(T));
    return value;
  }
}

template <class T>
void store(std::byte* address, T value) {
  std::memcpy(address, &value, sizeof(T));
}

template <class T>
T from_real(double value) {
  if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    using Limits = std::numeric_limits<T>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<double>(Limits::min())) return Limits::min();
    if (value >= static_cast<double>(Limits::max())) return Limits::max();
  }
  return static_cast<T>(value);
}

void walk(const Ints& shape, std::int64_t fixed_axis, FunctionRef<void(const Index&)> visit) {
  const auto rank = static_cast<std::int64_t>(shape.size());
  if (std::ranges::count(shape, 0) > 0) return;
  Index index{};
  for (std::int64_t axis = 0; axis >= 0;) {
    visit(index);
    for (axis = rank - 1; axis >= 0; --axis) {
      if (axis != fixed_axis && ++index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
}

}  // namespace

void for_each_index(const Ints& shape, FunctionRef<void(const Index&)> visit) {
  walk(shape, -1, visit);
}

void for_each_line(const Ints& shape, std::int64_t axis, FunctionRef<void(const Index&)> visit) {
  walk(shape, axis, visit);
}

double Element::real() const {
  return visit_dtype(dtype,
                     [&](auto zero) { return static_cast<double>(load<decltype(zero)>(address)); });
}

std::int64_t Element::integer() const {
  return visit_dtype(
      dtype, [&](auto zero) { return static_cast<std::int64_t>(load<decltype(zero)>(address)); });
}

void Element::set(double value) const {
  visit_dtype(dtype, [&](auto zero) { store(address, from_real<decltype(zero)>(value)); });
}

void Element::set(std::int64_t value) const {
  visit_dtype(dtype, [&](auto zero) { store(address, static_cast<decltype(zero)>(value)); });
}

void Element::set(Element other) const {
  if (other.dtype == dtype) {
    // Not through double, so that a move keeps denormals even where arithmetic flushes them.
    visit_dtype(dtype, [&](auto zero) { store(address, load<decltype(zero)>(other.address)); });
  } else if (is_floating(other.dtype)) {
    set(other.real());
  } else {
    set(other.integer());
  }
}

void Element::add(Element other) const {
  if (is_floating(dtype)) {
    add(other.real());
  } else {
    set(wrapped(bits(integer()) + bits(other.integer())));
  }
}

bool precedes(Element a, Element b) {
  if (!is_floating(a.dtype)) return a.integer() < b.integer();
  return std::isnan(b.real()) ? !std::isnan(a.real()) : a.real() < b.real();
}

double dot(const Line& a, const Line& b, std::int64_t count) {
  double total = 0;
  for (std::int64_t i = 0; i < count; ++i) total += a[i].real() * b[i].real();
  return total;
}

Array::Array(const TensorDesc& desc, void* data)
    : shape_(&desc.shape), first_{static_cast<std::byte*>(data), desc.dtype} {
  // An empty tensor may have no address, so no index may move away from it.
  if (desc.size() == 0) return;
  const auto element_bytes = static_cast<std::int64_t>(size_of(desc.dtype));
  for (std::int64_t axis = 0; axis < rank(); ++axis) {
    if (desc.shape[axis] > 1) stride_bytes_[axis] = desc.strides[axis] * element_bytes;
  }
}

Element Array::at(const Index& index, std::int64_t index_rank) const {
  const std::int64_t axes = rank();
  std::int64_t offset = 0;
  for (std::int64_t axis = 0; axis < axes; ++axis) {
    offset += index[index_rank - axes + axis] * stride_bytes_[axis];
  }
  return {first_.address + offset, first_.dtype};
}

Line Array::line(const Index& start, std::int64_t index_rank, std::int64_t axis) const {
  return {at(start, index_rank), stride_bytes_[axis], shape()[axis]};
}

void Array::set(const Array& source) const {
  for_each_index(shape(), [&](const Index& i) { (*this)[i].set(source.at(i, rank())); });
}

}  // namespace oarlock::reference

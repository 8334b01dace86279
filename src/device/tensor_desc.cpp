#include "device/tensor_desc.h"

#include <algorithm>
#include <cstdlib>

#include "base/ints.h"

namespace oarlock {

TensorDesc TensorDesc::row_major(DType dtype, Ints shape) {
  TensorDesc desc{dtype, std::move(shape), {}};
  desc.set_row_major();
  return desc;
}

std::int64_t TensorDesc::size() const { return element_count(shape); }

std::int64_t TensorDesc::bytes() const {
  return checked_multiply(size(), static_cast<std::int64_t>(size_of(dtype)));
}

Ints TensorDesc::axis_order() const {
  Ints order = iota(rank());
  Ints places;
  std::ranges::copy_if(order, std::back_inserter(places),
                       [&](std::int64_t axis) { return shape[axis] > 1 && strides[axis] != 0; });
  Ints sorted = places;
  std::ranges::stable_sort(sorted, std::greater{},
                           [&](std::int64_t axis) { return std::abs(strides[axis]); });
  for (std::size_t i = 0; i < places.size(); ++i) order[places[i]] = sorted[i];
  return order;
}

bool TensorDesc::is_dense() const {
  TensorDesc dense = *this;
  dense.set_order(axis_order());
  return same_layout(*this, dense);
}

bool TensorDesc::is_row_major() const { return same_layout(*this, row_major(dtype, shape)); }

bool TensorDesc::is_channels_last() const {
  TensorDesc wanted = *this;
  wanted.set_channels_last();
  return same_layout(*this, wanted);
}

void TensorDesc::set_order(const Ints& order) {
  strides.assign(shape.size(), 1);
  std::int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride = checked_multiply(stride, std::max<std::int64_t>(shape[*axis], 1));
  }
}

void TensorDesc::set_row_major() { set_order(iota(rank())); }

void TensorDesc::set_channels_last() {
  Ints order = iota(rank());
  if (rank() > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  set_order(order);
}

std::optional<TensorDesc> TensorDesc::reshaped(const Ints& new_shape) const {
  TensorDesc result = row_major(dtype, new_shape);
  if (size() <= 1) return result;

  // From the innermost axis out, each run of old axes that is contiguous must be used up exactly by
  // a run of new ones.
  std::int64_t old_axis = rank() - 1;
  std::int64_t left = 1;
  std::int64_t stride = 0;
  for (std::int64_t axis = result.rank() - 1; axis >= 0; --axis) {
    if (new_shape[axis] == 1) continue;
    while (left % new_shape[axis] != 0) {
      while (shape[old_axis] == 1) --old_axis;
      if (left == 1) stride = strides[old_axis];
      if (strides[old_axis] != stride * left) return std::nullopt;
      left *= shape[old_axis--];
    }
    result.strides[axis] = stride;
    stride *= new_shape[axis];
    left /= new_shape[axis];
  }
  return result;
}

TensorDesc TensorDesc::broadcast_to(const Ints& new_shape) const {
  TensorDesc result{dtype, new_shape, Ints(new_shape.size(), 0)};
  const std::int64_t added = result.rank() - rank();
  for (std::int64_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] != 1) result.strides[added + axis] = strides[axis];
  }
  return result;
}

bool same_layout(const TensorDesc& a, const TensorDesc& b) {
  if (a.shape != b.shape) return false;
  if (a.size() == 0) return true;
  for (std::int64_t axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

}  // namespace oarlock

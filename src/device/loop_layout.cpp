#include "device/loop_layout.h"

#include <algorithm>

#include "base/ints.h"

namespace oarlock {

Ints dominant_order(const Ints& shape, const std::vector<TensorDesc>& inputs) {
  struct Candidate {
    Ints order;
    std::int64_t elements = 0;
  };
  std::vector<Candidate> candidates = {{iota(std::ssize(shape))}};
  for (const TensorDesc& input : inputs) {
    const TensorDesc stretched = input.broadcast_to(shape);
    std::int64_t elements = 1;
    for (std::int64_t axis = 0; axis < stretched.rank(); ++axis) {
      if (stretched.strides[axis] != 0) elements *= shape[axis];
    }
    // Convolutions and pools want channels-last, so it wins a tie; failing that, row-major does.
    if (stretched.rank() >= 4 && stretched.is_channels_last()) elements += elements / 2;
    Ints order = stretched.axis_order();
    auto same = std::ranges::find(candidates, order, &Candidate::order);
    if (same == candidates.end()) same = candidates.insert(same, {std::move(order)});
    same->elements += elements;
  }
  return std::ranges::max_element(candidates, {}, &Candidate::elements)->order;
}

}  // namespace oarlock

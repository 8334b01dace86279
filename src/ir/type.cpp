#include "ir/type.h"

#include <algorithm>

namespace oarlock::ir {

std::string describe(const Type& type) {
  return std::string(to_string(type.dtype)) + to_string(type.shape);
}

Shape to_shape(const Ints& sizes) { return {sizes.begin(), sizes.end()}; }

Ints to_ints(const Shape& shape) {
  Ints sizes;
  sizes.reserve(shape.size());
  for (const Dim& dim : shape) sizes.push_back(dim.value());
  return sizes;
}

bool is_known(const Shape& shape) { return std::ranges::all_of(shape, &Dim::is_known); }

}  // namespace oarlock::ir

#pragma once

#include <string>
#include <vector>

#include "oarlock/dim.h"
#include "oarlock/tensor.h"

namespace oarlock::ir {

struct Type {
  DType dtype = float32;
  Shape shape;

  std::int64_t rank() const { return static_cast<std::int64_t>(shape.size()); }
  friend bool operator==(const Type&, const Type&) = default;
};

using Types = std::vector<Type>;

/// "float32[B, 10]".
std::string describe(const Type& type);

Shape to_shape(const Ints& sizes);
/// An error if a size is symbolic.
Ints to_ints(const Shape& shape);
bool is_known(const Shape& shape);

}  // namespace oarlock::ir

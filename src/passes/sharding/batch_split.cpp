#include "passes/sharding/batch_split.h"

namespace oarlock::passes {

Shape BatchSplit::local(Shape shape) const {
  shape[axis] = outer * local_batch() * inner;
  return shape;
}

std::optional<Dim> BatchSplit::first_position(const Shape& shape) const {
  if (ir::count_before(shape, axis) * outer != 1) return std::nullopt;
  return offset() * inner * element_count(Shape(shape.begin() + axis + 1, shape.end()));
}

std::optional<BatchSplit> BatchSplit::reshaped(const Shape& from, const Shape& to) const {
  const auto place = ir::after_reshape({axis, outer, inner}, batch(), from, to);
  if (!place || !per_sample(to[place->axis], symbol)) return std::nullopt;
  return BatchSplit{place->axis, symbol, place->outer, place->inner};
}

std::optional<Dim> per_sample(const Dim& size, const std::string& symbol) {
  if (size.is_known()) return std::nullopt;
  const Dim each = size.substitute(
      [&](const std::string& name) { return name == symbol ? Dim(1) : Dim::symbol(name); });
  return each * Dim::symbol(symbol) == size ? std::optional(each) : std::nullopt;
}

}  // namespace oarlock::passes

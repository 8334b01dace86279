#include "passes/sharding/cut.h"

namespace oarlock::passes {
namespace {

Dim count_before(const Shape& shape, std::int64_t axis) {
  return element_count(Shape(shape.begin(), shape.begin() + axis));
}

}  // namespace

Shape Cut::local(Shape shape) const {
  shape[axis] = outer * local_batch() * inner;
  return shape;
}

std::optional<Dim> Cut::first_position(const Shape& shape) const {
  if (count_before(shape, axis) * outer != 1) return std::nullopt;
  return offset() * inner * element_count(Shape(shape.begin() + axis + 1, shape.end()));
}

std::optional<Dim> exact_quotient(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  const Dim quotient = a / b;
  return quotient * b == a ? std::optional(quotient) : std::nullopt;
}

std::optional<Dim> per_sample(const Dim& size, const std::string& symbol) {
  if (size.is_known()) return std::nullopt;
  const Dim each = size.substitute(
      [&](const std::string& name) { return name == symbol ? Dim(1) : Dim::symbol(name); });
  return each * Dim::symbol(symbol) == size ? std::optional(each) : std::nullopt;
}

std::optional<Cut> reshaped(const Cut& cut, const Shape& from, const Shape& to) {
  const Dim before = count_before(from, cut.axis) * cut.outer;
  for (std::int64_t axis = 0; axis < std::ssize(to); ++axis) {
    const std::optional<Dim> each = per_sample(to[axis], cut.symbol);
    const std::optional<Dim> outer = each ? exact_quotient(before, count_before(to, axis)) : each;
    const std::optional<Dim> inner = outer ? exact_quotient(*each, *outer) : outer;
    if (inner) return Cut{axis, cut.symbol, *outer, *inner};
  }
  return std::nullopt;
}

}  // namespace oarlock::passes

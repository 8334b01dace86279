#include "ir/sub_axis.h"

namespace oarlock::ir {

std::optional<Dim> exact_quotient(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  const Dim quotient = a / b;
  return quotient * b == a ? std::optional(quotient) : std::nullopt;
}

Dim count_before(const Shape& shape, std::int64_t axis) {
  return element_count(Shape(shape.begin(), shape.begin() + axis));
}

std::optional<SubAxis> after_reshape(const SubAxis& place, const Dim& count, const Shape& from,
                                     const Shape& to) {
  const Dim before = count_before(from, place.axis) * place.outer;
  std::optional<SubAxis> found;
  for (std::int64_t axis = 0; axis < std::ssize(to); ++axis) {
    const std::optional<Dim> each = exact_quotient(to[axis], count);
    const std::optional<Dim> outer = each ? exact_quotient(before, count_before(to, axis)) : each;
    const std::optional<Dim> inner = outer ? exact_quotient(*each, *outer) : outer;
    if (!inner) continue;
    // An index with one position fits in several places, of which an axis of size 1 is the
    // likeliest.
    if (count != 1 || to[axis] == 1) return SubAxis{axis, *outer, *inner};
    if (!found) found = SubAxis{axis, *outer, *inner};
  }
  return found;
}

}  // namespace oarlock::ir

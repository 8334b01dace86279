#pragma once

#include <cstdint>
#include <optional>

#include "oarlock/dim.h"

namespace oarlock::ir {

/// Where an index, such as the sample's, lies within an axis that may hold others too. The axis
/// runs over [outer, index, inner] in row-major order. So when [T, B, C] is flattened, the samples
/// are a sub-axis with outer T and inner C.
struct SubAxis {
  std::int64_t axis = 0;
  Dim outer = 1;
  Dim inner = 1;

  SubAxis on(std::int64_t other_axis) const { return {other_axis, outer, inner}; }
  friend bool operator==(const SubAxis&, const SubAxis&) = default;
};

/// `a / b`, if the form of the two sizes shows that nothing remains.
std::optional<Dim> exact_quotient(const Dim& a, const Dim& b);

/// The number of elements in the axes before `axis`.
Dim count_before(const Shape& shape, std::int64_t axis);

/// Where an index with `count` positions lies after a reshape. Nothing if the reshape spreads it
/// over several axes.
std::optional<SubAxis> after_reshape(const SubAxis& place, const Dim& count, const Shape& from,
                                     const Shape& to);

}  // namespace oarlock::ir

#pragma once

#include <optional>
#include <string>

#include "passes/sharding/sharding.h"

namespace oarlock::passes {

/// How one axis is divided. It runs over [outer, samples, inner], row-major, and a replica has its
/// own stretch of the samples. So [T, B] keeps its samples apart when it is flattened.
struct Cut {
  std::int64_t axis = 0;
  std::string symbol;
  Dim outer = 1;
  Dim inner = 1;

  Cut on(std::int64_t other_axis) const { return {other_axis, symbol, outer, inner}; }
  Dim batch() const { return Dim::symbol(symbol); }
  Dim local_batch() const { return Dim::symbol(local_symbol(symbol)); }
  Dim offset() const { return Dim::symbol(offset_symbol(symbol)); }
  /// A replica's shape, given the whole one.
  Shape local(Shape shape) const;
  /// The row-major position of a replica's first element, if its elements follow each other.
  std::optional<Dim> first_position(const Shape& shape) const;

  friend bool operator==(const Cut&, const Cut&) = default;
};

/// `a / b`, if the sizes' form shows that nothing remains.
std::optional<Dim> exact_quotient(const Dim& a, const Dim& b);

/// `size` for each sample of the batch `symbol`, if it is a multiple of the batch.
std::optional<Dim> per_sample(const Dim& size, const std::string& symbol);

/// The same division of the elements under another shape, if one axis of that holds it.
std::optional<Cut> reshaped(const Cut& cut, const Shape& from, const Shape& to);

}  // namespace oarlock::passes

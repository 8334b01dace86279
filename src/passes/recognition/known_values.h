#pragma once

#include <optional>

#include "ir/graph.h"

/// What a short expression over numbers and `iota` comes to, for sizes that are not yet known.
namespace oarlock::passes {

/// The number, if each element of the value is that one.
std::optional<double> known_number(const ir::Graph& graph, ir::ValueId value);

/// Matrices that hold one number on and below the diagonal, and one above it. True is 1.
struct Triangles {
  double lower = 0;
  double upper = 0;
};
std::optional<Triangles> known_triangles(const ir::Graph& graph, ir::ValueId value);

/// Whether `number` is `exact`, but for a few roundings to `dtype`.
bool rounds_to(double number, double exact, DType dtype);

}  // namespace oarlock::passes

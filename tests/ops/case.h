#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ops/row.h"

namespace oarlock::op_table {

/// One input of a row, parsed.
struct Input {
  Ints shape;
  /// The same, with -1 for each size that may be free.
  Ints free_shape;
  DType dtype = float32;
  double low = -1;
  double high = 1;
  bool whole = false;
  bool differentiated = true;
  /// Repeated in place of random values.
  std::vector<double> listed;

  /// A float32 input has the same values in float64.
  Tensor values(DType as, std::uint32_t seed) const;
};

/// A row with one choice of inputs.
struct Case {
  std::string name;
  std::string text;
  Row row;
  std::vector<Input> inputs;

  /// Large cases are there for the kernels' tiles and threads. Small ones check the rules.
  bool is_large() const;
  bool is_smooth() const;
};

const std::vector<Case>& all_cases();

}  // namespace oarlock::op_table

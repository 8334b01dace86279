#pragma once

#include "oarlock/tensor.h"

namespace oarlock::io {

/// Whether the last row of floats [N] or [N, columns] is, in some column, the sum of the others.
/// Spreadsheets often end so.
bool ends_with_totals(const Tensor& rows);

}  // namespace oarlock::io

#include "oarlock/nn/quantize.h"

#include "base/error.h"
#include "base/error_context.h"
#include "base/ints.h"
#include "base/quantization.h"
#include "device/cell.h"
#include "ir/graph.h"
#include "oarlock/parameter.h"
#include "oarlock/scope.h"
#include "runtime/state_table.h"

namespace oarlock::nn {

Quantization parse_quantization(const std::string& name) {
  if (name.empty()) return Quantization::none;
  if (name == "int8") return Quantization::int8;
  if (name == "int4") return Quantization::int4;
  fail("unknown quantization '{}': use int8 or int4", name);
}

void quantize(const Parameter& matrix, Quantization format, std::int64_t axis) {
  if (format == Quantization::none) return;
  with_context("cannot quantize '" + matrix.name() + "'", [&] {
    if (matrix.dtype() != float32 || matrix.shape().size() != 2) {
      fail("it is {}{}, not a float32 matrix", to_string(matrix.dtype()),
           to_string(matrix.shape()));
    }
    if (axis < -2 || axis > 1) fail("a matrix has no axis {}", axis);
    const WeightFormat wanted{uint8, format, (axis + 2) % 2};
    matrix.initialize();
    const auto cell = runtime::Access::table(global_scope())->bind(*ir::Access::slot(matrix));
    runtime::check_state_type(*ir::Access::slot(matrix), *cell);
    if (cell->format() == wanted) return;
    if (cell->format().is_quantized()) {
      fail("it is quantised another way already, and the errors would add up; load it again first");
    }
    cell->set_narrow(quantized(cell->stored(), format, wanted.axis), wanted, matrix.shape());
  });
}

}  // namespace oarlock::nn

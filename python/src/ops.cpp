#include "oarlock/ops.h"

#include "module.h"

namespace oarlock::python {

void bind_ops(const Module& m) {
  m.def("constant", constant);
  m.def("full", full);
  m.def("arange", arange);
  m.def("uniform", uniform);
  m.def("normal", normal);
  m.def("add", add);
  m.def("subtract", subtract);
  m.def("multiply", multiply);
  m.def("divide", divide);
  m.def("floor_divide", floor_divide);
  m.def("remainder", remainder);
  m.def("pow", pow);
  m.def("maximum", maximum);
  m.def("minimum", minimum);
  m.def("add_n", add_n);
  m.def("neg", neg);
  m.def("abs", abs);
  m.def("sign", sign);
  m.def("square", square);
  m.def("reciprocal", reciprocal);
  m.def("sqrt", sqrt);
  m.def("rsqrt", rsqrt);
  m.def("exp", exp);
  m.def("log", log);
  m.def("log1p", log1p);
  m.def("tanh", tanh);
  m.def("sigmoid", sigmoid);
  m.def("erf", erf);
  m.def("sin", sin);
  m.def("cos", cos);
  m.def("floor", floor);
  m.def("ceil", ceil);
  m.def("round", round);
  m.def("clip", clip);
  m.def("cast", cast);
  m.def("detach", detach);
  m.def("equal", equal);
  m.def("not_equal", not_equal);
  m.def("less_than", less_than);
  m.def("less_equal", less_equal);
  m.def("greater_than", greater_than);
  m.def("greater_equal", greater_equal);
  m.def("logical_and", logical_and);
  m.def("logical_or", logical_or);
  m.def("logical_xor", logical_xor);
  m.def("logical_not", logical_not);
  m.def("where", where);
  m.def("sum", sum);
  m.def("mean", mean);
  m.def("amax", amax);
  m.def("amin", amin);
  m.def("any", any);
  m.def("all", all);
  m.def("variance", variance);
  m.def("logsumexp", logsumexp);
  m.def("cumsum", cumsum);
  m.def("argmax", argmax);
  m.def("argmin", argmin);
  m.def("reshape", reshape);
  m.def("flatten", flatten);
  m.def("squeeze", squeeze);
  m.def("unsqueeze", unsqueeze);
  m.def("transpose", transpose);
  m.def("swap_axes", swap_axes);
  m.def("move_axis", move_axis);
  m.def("broadcast_to", broadcast_to);
  m.def("tile", tile);
  m.def("slice", slice);
  m.def("select", select);
  m.def("flip", flip);
  m.def("split", split);
  m.def("chunk", chunk);
  m.def("concat", concat);
  m.def("stack", stack);
  m.def("tril", tril);
  m.def("triu", triu);
  m.def("gather", gather);
  m.def("scatter_add", scatter_add);
  m.def("take_along_axis", take_along_axis);
  m.def("matmul", matmul);
  m.def("topk", [](const Operand& x, const Dim& k, std::int64_t axis, bool largest) {
    const TopK top = topk(x, k, axis, largest);
    return to_tuple(top.values, top.indices);
  });
  m.def("identity", [](const Operand& x) { return x.variable(); });
  m.def("converted", [](const Tensor& value, DType dtype) { return value.converted(dtype); });
}

}  // namespace oarlock::python

#include "ops/matmul.h"

#include "base/error.h"
#include "ir/axis_rule.h"
#include "ir/builder.h"
#include "ir/graph.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/precision.h"

namespace oarlock {
namespace ops {
namespace {

ir::Types infer_matmul(ir::Inference& op) {
  const DType dtype = product_dtype(op, {0, 1});
  const Shape& a = op.shape(0);
  const Shape& b = op.shape(1);
  if (a.size() < 2 || b.size() < 2) fail("it needs matrices");
  op.unify(a.back(), b[b.size() - 2], "the inner sizes");
  Shape shape = op.broadcast({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  shape.push_back(a[a.size() - 2]);
  shape.push_back(b.back());
  return {{dtype, shape}};
}

ir::AxisRule matmul_axes(const ir::Signature& op) {
  using ir::along;
  const std::int64_t a = op.in[0].rank();
  const std::int64_t b = op.in[1].rank();
  const std::int64_t y = op.out[0].rank();
  // The leading axes broadcast. The rows, the columns and the inner axis follow.
  ir::AxisRule rule = ir::elementwise_axes(op);
  rule.factors.resize(y - 2);
  rule.factors.push_back({.operands = {along(a - 2), ir::kShared}, .results = {along(y - 2)}});
  rule.factors.push_back({.operands = {ir::kShared, along(b - 1)}, .results = {along(y - 1)}});
  rule.factors.push_back({.operands = {along(a - 1), along(b - 2)}, .results = {ir::kSummed}});
  return rule;
}

// A matrix that every batch shares takes one long product, not a sum of short ones. If it is a
// transposed weight, the product is made to lie as the weight does, which saves a copy.
Variable shared_matrix_gradient(const Variable& a, const Variable& b, const Variable& dy) {
  const Variable rows = flatten(a, 0, -2);
  const Variable drows = flatten(dy, 0, -2);
  if (ir::Access::graph(b).producer(ir::Access::id(b))->is(kTranspose)) {
    return swap_axes(matmul(drows, rows, true), 0, 1);
  }
  return matmul(rows, drows, true);
}

Variables matmul_gradient(const ir::Backward& op) {
  const Variable& a = op.in[0];
  const Variable& b = op.in[1];
  const Variable db =
      b.rank() == 2 ? shared_matrix_gradient(a, b, op.dy) : sum_to(matmul(a, op.dy, true), b);
  return {sum_to(matmul(op.dy, b, false, true), a), db};
}

}  // namespace

const ir::OpDef kMatmul{.name = "matmul",
                        .min_inputs = 2,
                        .infer = infer_matmul,
                        .axes = matmul_axes,
                        .linear = ir::bilinear,
                        .gradient = matmul_gradient};

}  // namespace ops

Variable matmul(const Operand& x, const Operand& y, bool transpose_x, bool transpose_y) {
  Variable a = x.variable();
  Variable b = y.variable();
  Ints vector_axes;
  if (a.rank() == 1) {
    a = unsqueeze(a, {0});
    vector_axes.push_back(-2);
  } else if (transpose_x) {
    a = swap_axes(a, -1, -2);
  }
  if (b.rank() == 1) {
    b = unsqueeze(b, {1});
    vector_axes.push_back(-1);
  } else if (transpose_y) {
    b = swap_axes(b, -1, -2);
  }
  const Variable product = ir::emit(ops::kMatmul, {a, b});
  return vector_axes.empty() ? product : squeeze(product, vector_axes);
}

Variable nn::functional::linear(const Operand& x, const Operand& weight, const Operand& bias) {
  const Variable product = matmul(x, weight);
  return bias.defined() ? product + bias : product;
}

}  // namespace oarlock

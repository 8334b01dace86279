#include "ops/matmul.h"

#include <optional>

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

ir::Types infer_low_rank_sum(ir::Inference& op) {
  for (const ir::Type& type : op.in) {
    if (type.rank() != 2 || type.dtype != op.in[0].dtype || !is_floating(type.dtype))
      fail("it needs matrices of one float dtype");
  }
  op.unify(op.shape(0)[0], op.shape(1)[0], "the numbers of rows");
  op.unify(op.shape(1)[1], op.shape(2)[0], "the inner sizes");
  op.unify(op.shape(0)[1], op.shape(2)[1], "the numbers of columns");
  return {op.in[0]};
}

ir::AxisRule low_rank_sum_axes(const ir::Signature& /*op*/) {
  using ir::along;
  return {.factors = {{.operands = {along(0), along(0)}, .results = {along(0)}},
                      {.operands = {along(1), ir::kShared, along(1)}, .results = {along(1)}}}};
}

Variables decompose_low_rank_sum(const ir::Call& op) {
  return {op.in[0] + matmul(op.in[1] * op.attrs.number("scale"), op.in[2])};
}

/// A matrix as `low_rank_sum` makes it.
struct Terms {
  Variable w;
  Variable left;
  Variable right;
  double scale = 1;
  double dropout = 0;

  Variable dropped(const Variable& x) const {
    return dropout > 0 ? nn::functional::dropout(x, dropout) : x;
  }
  /// For the value between the two thin factors, which is the smallest.
  Variable scaled(const Variable& x) const { return scale == 1 ? x : x * scale; }
};

// Two transposes would hide from `shared_matrix_gradient` how a weight lies.
Variable flipped(const Variable& matrix) {
  ir::Graph& graph = ir::Access::graph(matrix);
  const ir::Node* node = graph.producer(ir::Access::id(matrix));
  return node->is(kTranspose) ? ir::Access::variable(graph, node->inputs[0])
                              : swap_axes(matrix, 0, 1);
}

std::optional<Terms> terms_of(const Variable& matrix) {
  if (!is_low_rank_sum(matrix)) return {};
  ir::Graph& graph = ir::Access::graph(matrix);
  const std::lock_guard lock(graph.mutex);
  const auto [node, is_transposed] = behind_transposes(graph, ir::Access::id(matrix));
  const Variables in = ir::Access::variables(graph, node->inputs);
  const double scale = node->attrs.number("scale");
  const double dropout = node->attrs.number("dropout");
  if (!is_transposed) return Terms{in[0], in[1], in[2], scale, dropout};
  return Terms{flipped(in[0]), flipped(in[2]), flipped(in[1]), scale, dropout};
}

Variable product_of(const Variable& a, const Variable& b) {
  if (const std::optional<Terms> sum = terms_of(b)) {
    const Variable update = matmul(sum->scaled(matmul(sum->dropped(a), sum->left)), sum->right);
    return matmul(a, sum->w) + update;
  }
  if (const std::optional<Terms> sum = terms_of(a)) {
    const Variable update = matmul(sum->left, sum->scaled(matmul(sum->right, sum->dropped(b))));
    return matmul(sum->w, b) + update;
  }
  return ir::emit(kMatmul, {a, b});
}

}  // namespace

const ir::OpDef kMatmul{.name = "matmul",
                        .min_inputs = 2,
                        .infer = infer_matmul,
                        .axes = matmul_axes,
                        .linear = ir::bilinear,
                        .gradient = matmul_gradient};

const ir::OpDef kLowRankSum{.name = "low_rank_sum",
                            .min_inputs = 3,
                            .infer = infer_low_rank_sum,
                            .axes = low_rank_sum_axes,
                            .decompose = decompose_low_rank_sum};

Variable low_rank_sum(const Variable& w, const Variable& left, const Variable& right, double scale,
                      double dropout) {
  return ir::emit(kLowRankSum, {w, left, right}, {{"scale", scale}, {"dropout", dropout}});
}

bool is_low_rank_sum(const Variable& matrix) {
  if (matrix.rank() != 2) return false;
  const ir::Graph& graph = ir::Access::graph(matrix);
  const std::lock_guard lock(graph.mutex);
  const ir::Node* node = behind_transposes(graph, ir::Access::id(matrix)).first;
  return node != nullptr && node->is(kLowRankSum);
}

std::pair<const ir::Node*, bool> behind_transposes(const ir::Graph& graph, ir::ValueId matrix) {
  const ir::Node* node = graph.producer(matrix);
  bool is_transposed = false;
  for (; node != nullptr && node->is(kTranspose); node = graph.producer(node->inputs[0]))
    is_transposed = is_transposed != (node->attrs.ints("permutation").front() != 0);
  return {node, is_transposed};
}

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
  const Variable product = ops::product_of(a, b);
  return vector_axes.empty() ? product : squeeze(product, vector_axes);
}

Variable nn::functional::linear(const Operand& x, const Operand& weight, const Operand& bias) {
  const Variable product = matmul(x, weight);
  return bias.defined() ? product + bias : product;
}

}  // namespace oarlock

// Reductions, softmax and the products.

#include <algorithm>

#include "base/ints.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"
#include "onnx/import/op.h"
#include "ops/movement.h"
#include "ops/root.h"

namespace oarlock::onnx {
namespace {

namespace F = nn::functional;

/// Reduces to size 1.
using Reducer = Variable (*)(const Variable& x, const Ints& axes);

template <Reducer kReduce>
Results reduction(const Op& op) {
  Variable x = op.input(0);
  Ints axes = op.ints("axes", 1);
  bool keep = op.flag("keepdims", true);
  if (axes.empty() && op.flag("noop_with_empty_axes")) {
    // What the op does to each element, such as squaring it, still happens.
    x = unsqueeze(x, {-1});
    axes = {-1};
    keep = false;
  }
  if (axes.empty()) axes = iota(x.rank());
  const Variable result = cast(kReduce(x, axes), x.dtype());
  return keep || axes.empty() ? result : squeeze(result, axes);
}

Variable total(const Variable& x, const Ints& axes) { return sum(x, axes, true); }
Variable l1(const Variable& x, const Ints& axes) { return total(abs(x), axes); }
Variable sum_square(const Variable& x, const Ints& axes) { return total(square(x), axes); }
Variable log_sum(const Variable& x, const Ints& axes) { return log(total(x, axes)); }

/// The mean of integers is exact, and drops its fraction. The whole quotients and the remainders
/// are added up apart, because the sum itself may overflow, as that of timestamps does.
Variable average(const Variable& x, const Ints& axes) {
  if (is_floating(x.dtype())) return mean(x, axes, true);
  Dim count = 1;
  for (const std::int64_t axis : axes) count = count * x.dim(axis);
  const Variable wide = cast(x, int64);
  const Variable rest = total(remainder(wide, count), axes);
  const Variable down = total(floor_divide(wide, count), axes) + floor_divide(rest, count);
  return where(logical_and(down < 0, remainder(rest, count) > 0), down + 1, down);
}

/// For a reduction that takes a root or a logarithm, which would turn integers into float32.
template <Reducer kReduce>
Variable integers_as_doubles(const Variable& x, const Ints& axes) {
  return kReduce(is_floating(x.dtype()) ? x : cast(x, float64), axes);
}

Variable l2(const Variable& x, const Ints& axes) { return ops::norm_root(sum_square(x, axes)); }

bool is_empty(const Variable& x, const Ints& axes) {
  return std::ranges::any_of(axes, [&](std::int64_t axis) { return x.dim(axis) == 0; });
}

Variable filled(const Variable& x, const Ints& axes, double value) {
  return cast(full(total(x, axes).shape(), x.dtype() == boolean ? (value > 0) * 1.0 : value),
              x.dtype());
}

Variable largest(const Variable& x, const Ints& axes) {
  return is_empty(x, axes) ? filled(x, axes, -kInfinity) : amax(x, axes, true);
}

Variable smallest(const Variable& x, const Ints& axes) {
  return is_empty(x, axes) ? filled(x, axes, kInfinity) : amin(x, axes, true);
}

Variable log_sum_exp(const Variable& x, const Ints& axes) {
  return is_empty(x, axes) ? filled(x, axes, -kInfinity) : logsumexp(x, axes, true);
}

/// By halves, which is exact for sizes and has the right gradient at zeros.
Variable product(const Variable& x, const Ints& axes) {
  if (is_empty(x, axes)) return filled(x, axes, 1);
  Variable result = x;
  for (const std::int64_t axis : axes) {
    for (std::int64_t size = fixed(x.dim(axis), "the size of a reduced axis"); size > 1;
         size -= size / 2) {
      const Variables parts = split(result, {size / 2, size / 2, size % 2}, axis);
      result = parts[0] * parts[1];
      if (size % 2 != 0) result = concat({result, parts[2]}, axis);
    }
  }
  return result;
}

Results convert_arg_extreme(const Op& op) {
  const std::int64_t axis = op.axis(op.integer("axis", 0));
  const bool last = op.flag("select_last_index");
  const Variable x = last ? flip(op.input(0), {axis}) : op.input(0);
  const Variable found =
      (op.node.op == "ArgMax" ? argmax : argmin)(x, axis, op.flag("keepdims", true));
  return last ? (x.dim(axis) - 1) - found : found;
}

Results convert_cumsum(const Op& op) {
  const std::int64_t axis = op.axis(fixed(op.size(1), "its axis"));
  const bool reverse = op.flag("reverse");
  Variable x = reverse ? flip(op.input(0), {axis}) : op.input(0);
  if (op.flag("exclusive")) {
    Shape before(x.rank(), 0);
    before[axis] = 1;
    x = split(pad(x, before, Shape(x.rank(), 0)), {x.dim(axis), 1}, axis)[0];
  }
  const Variable sums = cast(cumsum(x, axis), x.dtype());
  return reverse ? flip(sums, {axis}) : sums;
}

Variable hardmax(const Operand& x, std::int64_t axis) {
  const Variable rows = move_axis(x, axis, -1);
  const Variable best = argmax(rows, -1, true);
  return move_axis(cast(equal(best, arange(rows.dim(-1))), rows.dtype()), -1, axis);
}

/// Before opset 13 these ops took all the axes from `axis` on as one.
template <Variable (*kFunction)(const Operand&, std::int64_t)>
Results along_rows(const Op& op) {
  const bool flattens = op.mode.opset < 13;
  const std::int64_t axis = op.axis(op.integer("axis", flattens ? 1 : -1));
  const Variable x = op.input(0);
  return ops::reshape_to(kFunction(flattens ? flatten(x, axis) : x, axis), x.shape());
}

Results convert_lp_normalization(const Op& op) {
  const std::int64_t p = op.integer("p", 2);
  if (p != 1 && p != 2) fail("p must be 1 or 2");
  const Variable x = op.input(0);
  const Variable norm = (p == 1 ? l1 : l2)(x, {op.integer("axis", -1)});
  return x / where(equal(norm, 0), 1, norm);
}

Results convert_mean_variance_normalization(const Op& op) {
  const auto axes = op.get<Ints>("axes", Ints{0, 2, 3});
  const Variable x = op.input(0);
  const Variable centered = x - average(x, axes);
  return centered / (ops::norm_root(average(square(centered), axes)) + op.real("epsilon", 1e-9));
}

/// The product kernels take floats only. Doubles hold every int32, but not every int64.
Variable matrix_product(const Variable& a, const Variable& b) {
  if (is_floating(a.dtype())) return matmul(a, b);
  if (a.dtype() != int64) return cast(matmul(cast(a, float64), cast(b, float64)), a.dtype());
  if (a.rank() == 0 || b.rank() == 0) fail("it cannot multiply plain numbers");
  const std::int64_t inner = b.rank() == 1 ? -1 : -2;
  // The reshape checks the inner sizes, of which one might otherwise broadcast.
  Shape shape = a.shape();
  shape.back() = b.dim(inner);
  const Variable rows = ops::reshape_to(a, shape);
  if (b.rank() == 1) return sum(rows * b, {-1});
  return sum(unsqueeze(rows, {-1}) * (a.rank() == 1 ? b : unsqueeze(b, {-3})), {-2});
}

Results convert_gemm(const Op& op) {
  const auto scaled = [&](const Variable& x, const char* factor) {
    return op.real(factor, 1) == 1 ? x : x * op.real(factor, 1);
  };
  const Variables in = {op.input(0), op.input(1)};
  const Variable y = scaled(matmul(in[0], in[1], op.flag("transA"), op.flag("transB")), "alpha");
  return op.has(2) && op.real("beta", 1) != 0 ? y + scaled(op.input(2), "beta") : y;
}

/// An operand of Einsum, with a letter for each axis. Digits stand for the axes of an ellipsis,
/// counted from its end.
struct Term {
  Variable value;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
  std::int64_t axis(char label) const { return static_cast<std::int64_t>(labels.find(label)); }

  Variable ordered(const std::string& order) const {
    Ints permutation;
    for (const char label : order) permutation.push_back(axis(label));
    return transpose(value, permutation);
  }

  Shape sizes(const std::string& chosen) const {
    Shape shape;
    for (const char label : chosen) shape.push_back(value.dim(axis(label)));
    return shape;
  }

  /// Takes the diagonals of repeated labels, and sums over those that are not `needed`.
  void reduce_to(const std::string& needed) {
    for (auto i = std::ssize(labels) - 1; i >= 0; --i) {
      const std::int64_t first = axis(labels[i]);
      if (first != i) {
        Shape rows(value.rank() - first, 1);
        Shape columns(value.rank() - i, 1);
        rows[0] = columns[0] = value.dim(i);
        const Variable places = arange(value.dim(i));
        value = where(equal(reshape(places, rows), reshape(places, columns)), value, 0);
      } else if (needed.find(labels[i]) != std::string::npos) {
        continue;
      }
      value = cast(sum(value, {i}), value.dtype());
      labels.erase(i, 1);
    }
  }
};

/// One batched matrix product. Each term holds only labels that the other has or that are needed.
Term contracted(const Term& a, const Term& b, const std::string& needed) {
  std::string batch, rows, inner, columns;
  for (const char label : a.labels) {
    const bool kept = needed.find(label) != std::string::npos;
    if (b.has(label)) {
      (kept ? batch : inner) += label;
    } else {
      rows += label;
    }
  }
  std::ranges::copy_if(b.labels, std::back_inserter(columns), [&](char c) { return !a.has(c); });
  const auto matrices = [&](const Term& term, const std::string& down, const std::string& across) {
    Shape shape = term.sizes(batch);
    shape.push_back(element_count(term.sizes(down)));
    shape.push_back(element_count(term.sizes(across)));
    return ops::reshape_to(term.ordered(batch + down + across), shape);
  };
  const Variable left = matrices(a, rows, inner);
  const Variable result = matrix_product(left, matrices(b, inner, columns));
  Shape shape = result.shape();
  shape.resize(batch.size());
  for (const Shape& part : {a.sizes(rows), b.sizes(columns)}) {
    shape.insert(shape.end(), part.begin(), part.end());
  }
  return {ops::reshape_to(result, shape), batch + rows + columns};
}

std::string without_ellipsis(std::string labels, std::int64_t axes) {
  const std::size_t dots = labels.find("...");
  if (dots == std::string::npos) return labels;
  return labels.replace(
      dots, 3, std::string("9876543210").substr(10 - std::clamp<std::int64_t>(axes, 0, 10)));
}

Results convert_einsum(const Op& op) {
  auto equation = op.get<std::string>("equation");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::string rest = equation.substr(0, arrow) + ",";
  std::vector<Term> terms;
  std::string all;
  for (const Variable& input : op.inputs()) {
    const std::string written = rest.substr(0, rest.find(','));
    rest.erase(0, written.size() + 1);
    terms.push_back({input, without_ellipsis(written, input.rank() + 3 - std::ssize(written))});
    if (std::ssize(terms.back().labels) != input.rank())
      fail("'{}' does not fit its inputs", equation);
    all += terms.back().labels;
  }
  std::string implied = "...";
  for (char label = 'A'; label <= 'z'; ++label) {
    if (std::ranges::count(all, label) == 1) implied += label;
  }
  std::int64_t hidden = 0;
  while (all.find(static_cast<char>('0' + hidden)) != std::string::npos && hidden < 10) ++hidden;
  const std::string output =
      without_ellipsis(arrow == std::string::npos ? implied : equation.substr(arrow + 2), hidden);

  Term result = terms.front();
  for (std::size_t i = 1; i < terms.size(); ++i) {
    std::string needed = output;
    for (std::size_t later = i + 1; later < terms.size(); ++later) needed += terms[later].labels;
    result.reduce_to(needed + terms[i].labels);
    terms[i].reduce_to(needed + result.labels);
    result = contracted(result, terms[i], needed);
  }
  result.reduce_to(output);
  if (!rest.empty() || !std::ranges::is_permutation(output, result.labels)) {
    fail("'{}' does not fit its inputs", equation);
  }
  return result.ordered(output);
}

Results convert_matmul(const Op& op) {
  const Variable left = op.input(0);
  return matrix_product(left, op.input(1));
}

}  // namespace

Rules reduction_rules() {
  constexpr std::string_view kReduce = "axes keepdims noop_with_empty_axes";
  return {
      {"ArgMax", convert_arg_extreme, "axis keepdims select_last_index"},
      {"ArgMin", convert_arg_extreme, "axis keepdims select_last_index"},
      {"CumSum", convert_cumsum, "exclusive reverse", kInputs<1>},
      {"Einsum", convert_einsum, "equation"},
      {"Gemm", convert_gemm, "alpha beta broadcast transA transB"},
      {"Hardmax", along_rows<hardmax>, "axis"},
      {"LogSoftmax", along_rows<F::log_softmax>, "axis"},
      {"LpNormalization", convert_lp_normalization, "axis p"},
      {"MatMul", convert_matmul},
      {"MeanVarianceNormalization", convert_mean_variance_normalization, "axes epsilon"},
      {"ReduceL1", reduction<l1>, kReduce, kInputs<1>},
      {"ReduceL2", reduction<integers_as_doubles<l2>>, kReduce, kInputs<1>},
      {"ReduceLogSum", reduction<integers_as_doubles<log_sum>>, kReduce, kInputs<1>},
      {"ReduceLogSumExp", reduction<integers_as_doubles<log_sum_exp>>, kReduce, kInputs<1>},
      {"ReduceMax", reduction<largest>, kReduce, kInputs<1>},
      {"ReduceMean", reduction<average>, kReduce, kInputs<1>},
      {"ReduceMin", reduction<smallest>, kReduce, kInputs<1>},
      {"ReduceProd", reduction<product>, kReduce, kInputs<1>, "Over fixed sizes"},
      {"ReduceSum", reduction<total>, kReduce, kInputs<1>},
      {"ReduceSumSquare", reduction<sum_square>, kReduce, kInputs<1>},
      {"Softmax", along_rows<F::softmax>, "axis"},
  };
}

}  // namespace oarlock::onnx

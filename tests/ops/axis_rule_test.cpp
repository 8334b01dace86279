// Checks each op's axis rule against what the op does, on the nodes of the table's small cases.

#include "ir/axis_rule.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/ints.h"
#include "ir/builder.h"
#include "ir/sub_axis.h"
#include "ops/table.h"
#include "ops/trial.h"

namespace oarlock::op_table {
namespace {

using ir::AxisUse;
using ir::Factor;
using ir::Node;

bool has_use(const Factor& factor, const AxisUse& use) {
  return std::ranges::count(factor.operands, use) + std::ranges::count(factor.results, use) > 0;
}

/// Whether adding such values in another order changes them only by float32's rounding.
bool can_be_reordered(const Tensor& tensor) {
  if (is_floating(tensor.dtype()) && size_of(tensor.dtype()) < size_of(float32)) return false;
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    if (!(std::abs(tensor.at(i)) < 100)) return false;
  }
  return true;
}

/// Builds, in the current program, pairs of values that are equal if one node's rule is true.
class RuleCheck {
 public:
  RuleCheck(const Node& node, const std::vector<Tensor>& operands) : node_(node) {
    // A part draws other numbers than the whole. The tests of replicas cover the draws.
    if (node_.attrs.has("stream")) node_.attrs.set({"training", false});
    for (const Tensor& operand : operands) in_.push_back(constant(operand));
    out_ = ir::emit_all(*node_.op, in_, node_.attrs);
    can_add_ = std::ranges::all_of(operands, can_be_reordered) &&
               std::ranges::none_of(out_, [](const Variable& y) { return size_of(y.dtype()) < 4; });
  }

  /// Runs the op on two parts, and joins their results as the factor says. False if it cannot.
  bool add(const Factor& factor) {
    const Dim size = size_along(factor);
    if (size.value() < 2 || (has_use(factor, ir::kSummed) && !can_add_)) return false;
    // Parts have the statistics of the whole only if they are copies of each other.
    const bool uses_copies = has_use(factor, ir::kStatistic);
    const Dim first_size = uses_copies ? size : size / 2;
    const Dim second_size = uses_copies ? size : size - first_size;
    Variables whole = in_;
    Variables first = in_;
    Variables second = in_;
    for (std::size_t i = 0; i < in_.size(); ++i) {
      if (const auto axis = factor.operands[i].axis) {
        if (uses_copies) whole[i] = concat({in_[i], in_[i]}, *axis);
        first[i] = slice(whole[i], *axis, 0, first_size);
        second[i] = slice(whole[i], *axis, first_size, {});
      } else if (factor.operands[i] == ir::kSummed) {
        first[i] = in_[i] * 2;
        second[i] = -in_[i];
      }
    }
    const Variables y = run(whole, factor, first_size + second_size);
    const Variables a = run(first, factor, first_size);
    const Variables b = run(second, factor, second_size);
    for (std::size_t i = 0; i < y.size(); ++i) expect_joined(factor.results[i], a[i], b[i], y[i]);
    return true;
  }

  /// f(x) + f(-2x) is f(-x), which fails for an offset, a kink or a product of two of the operands.
  bool add_linear(const Ints& operands) {
    const auto is_narrow = [&](std::int64_t i) { return size_of(in_[i].dtype()) < 4; };
    if (!can_add_ || std::ranges::any_of(operands, is_narrow)) return false;
    const auto scaled = [&](int scale) {
      Variables in = in_;
      for (const std::int64_t i : operands) in[i] = in[i] * scale;
      return ir::emit_all(*node_.op, in, node_.attrs);
    };
    const Variables twice = scaled(-2);
    const Variables negated = scaled(-1);
    for (std::size_t i = 0; i < out_.size(); ++i) {
      // A division by zero gives infinities, which do not add up.
      const Variable is_finite = abs(out_[i]) < 1000000;
      expect(where(is_finite, out_[i] + twice[i], 0), where(is_finite, negated[i], 0));
    }
    return true;
  }

  void add_layout(const ir::AxisRule& rule) {
    if (rule.reshapes) expect(flatten(out_[0]), flatten(in_[0]));
    if (rule.concatenated)
      expect(concat(out_, *rule.concatenated), concat(in_, *rule.concatenated));
  }

  Variables actual;
  Variables expected;

 private:
  Dim size_along(const Factor& factor) const {
    for (std::size_t i = 0; i < in_.size(); ++i) {
      if (const auto axis = factor.operands[i].axis) return in_[i].dim(*axis);
    }
    return out_[0].dim(factor.results[0].axis.value());
  }

  Variables run(const Variables& in, const Factor& factor, const Dim& size) const {
    ir::Attrs attrs = node_.attrs;
    if (attrs.has("shape")) {
      Shape shape = attrs.dims("shape");
      shape[factor.results[0].axis.value()] = size;
      attrs.set({"shape", shape});
    }
    return ir::emit_all(*node_.op, in, attrs);
  }

  void expect_joined(const AxisUse& use, const Variable& a, const Variable& b,
                     const Variable& whole) {
    if (use.axis) return expect(concat({a, b}, *use.axis), whole);
    if (use == ir::kSummed) return expect(a + b, whole);
    if (use == ir::kReduced)
      return expect(ir::emit(*node_.op, {stack({a, b})}, {{"axes", Ints{0}}}),
                    unsqueeze(whole, {0}));
    expect(a, whole);
    expect(b, whole);
  }

  void expect(const Variable& value, const Variable& wanted) {
    actual.push_back(value);
    expected.push_back(wanted);
  }

  Node node_;
  Variables in_;
  Variables out_;
  bool can_add_ = false;
};

/// The ops whose rules claim something, and those of which a claim was checked.
struct Coverage {
  std::set<std::string> claimed;
  std::set<std::string> checked;

  void note(const Node& node, const std::string& claim, bool was_checked) {
    const std::string name = std::string(node.op->name) + ": " + claim;
    claimed.insert(name);
    if (was_checked) checked.insert(name);
  }
};

void check_node(const ir::Graph& graph, const Node& node, const std::vector<Tensor>& operands,
                Coverage& coverage) {
  const ir::Signature signature{graph.types(node.inputs), graph.types(node.outputs), node.attrs};
  const ir::AxisRule rule = ir::axis_rule(*node.op, signature);
  const Program program;
  const ProgramGuard guard(program, Program());
  RuleCheck check(node, operands);
  for (const Factor& factor : rule.factors)
    coverage.note(node, has_use(factor, ir::kSummed) ? "sum" : "factor", check.add(factor));
  for (const Ints& set : ir::linearity(*node.op, signature).operand_sets)
    coverage.note(node, "linearity", check.add_linear(set));
  check.add_layout(rule);
  if (check.actual.empty()) return;

  FetchList fetches(check.actual.begin(), check.actual.end());
  fetches.insert(fetches.end(), check.expected.begin(), check.expected.end());
  const std::vector<Tensor> values =
      Executor(ReferencePlace()).run(CompiledProgram(program, BuildStrategy::none()), {}, fetches);
  const auto middle = values.begin() + std::ssize(check.actual);
  expect_close({values.begin(), middle}, {middle, values.end()}, 1e-4);
}

/// Rows share most of their nodes, so each op is checked once for each choice of types and
/// settings.
class SeenNodes {
 public:
  bool is_new(const ir::Graph& graph, const Node& node) {
    std::string key(node.op->name);
    for (const ir::ValueId input : node.inputs) key += describe(graph.type(input));
    std::vector<ir::Attrs>& seen = seen_[key];
    if (std::ranges::count(seen, node.attrs) > 0) return false;
    seen.push_back(node.attrs);
    return true;
  }

 private:
  std::map<std::string, std::vector<ir::Attrs>> seen_;
};

TEST(AxisRules, PartsAlongEachFactorGiveTheWhole) {
  SeenNodes seen;
  Coverage coverage;
  for (const Case& source : all_cases()) {
    if (source.is_large()) continue;
    Trial trial(source);
    trial.add_gradients();
    ir::Graph& graph = ir::Access::graph(trial.program);
    std::vector<const Node*> nodes;
    Variables operands;
    for (const Node& node : graph.nodes) {
      if (node.op->axes == ir::no_axis_rule || !seen.is_new(graph, node)) continue;
      nodes.push_back(&node);
      for (const ir::ValueId input : node.inputs)
        operands.push_back(ir::Access::variable(graph, input));
    }
    if (nodes.empty()) continue;
    const std::vector<Tensor> values = trial.run(operands, ReferencePlace(), BuildStrategy::none());
    auto next = values.begin();
    for (const Node* node : nodes) {
      SCOPED_TRACE(std::string(node->op->name) + " in " + source.name);
      check_node(graph, *node, {next, next + std::ssize(node->inputs)}, coverage);
      next += std::ssize(node->inputs);
    }
  }
  for (const std::string& claim : coverage.claimed)
    EXPECT_TRUE(coverage.checked.contains(claim)) << "no row is fit to check " << claim;
}

TEST(AxisRules, EveryOpHasOneOrSaysThatItHasNone) {
  for (const ir::OpDef* op : ops::all_ops()) {
    // Fused nodes are taken apart before anything follows an axis.
    EXPECT_TRUE(op->axes != nullptr || op->has(ir::kElementwise) || op->has(ir::kFused))
        << op->name << " needs `.axes`: a rule, or else ir::no_axis_rule";
  }
}

/// For each element in row-major order, the position of the index that lies at `place`.
Ints positions(const Ints& shape, const ir::SubAxis& place, std::int64_t count) {
  const std::int64_t stride =
      place.inner.value() * element_count(Ints(shape.begin() + place.axis + 1, shape.end()));
  Ints result = iota(element_count(shape));
  for (std::int64_t& position : result) position = position / stride % count;
  return result;
}

TEST(AxisRules, AReshapeKeepsEachElementWithItsSample) {
  const Ints from = {3, 4, 2};
  const ir::SubAxis samples{.axis = 1};
  for (const Ints& to : {Ints{24}, {12, 2}, {3, 8}, {3, 1, 4, 2}, {1, 12, 1, 2}}) {
    const auto place = ir::after_reshape(samples, 4, ir::to_shape(from), ir::to_shape(to));
    ASSERT_TRUE(place) << to_string(to);
    EXPECT_EQ(positions(to, *place, 4), positions(from, samples, 4)) << to_string(to);
  }
  for (const Shape& to : {Shape{4, 6}, {6, 4}, {3, 2, 4}, {2, 12}})
    EXPECT_FALSE(ir::after_reshape(samples, 4, ir::to_shape(from), to)) << to_string(to);
}

}  // namespace
}  // namespace oarlock::op_table

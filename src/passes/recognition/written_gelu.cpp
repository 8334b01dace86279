// A GELU is x * (1 + curve(p(x))) / 2. Multiplying the arithmetic out recognises it in any order
// and grouping.

#include <algorithm>
#include <array>
#include <numbers>

#include "oarlock/nn/functional.h"
#include "ops/activation.h"
#include "ops/elementwise.h"
#include "passes/recognition/known_values.h"
#include "passes/recognition/written_composites.h"

namespace oarlock::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::ValueId;
using ir::ValueIds;

// Bounds each search, and the depth of the recursion.
constexpr std::size_t kMostNodes = 24;

// The coefficients of 1, x, x², x³, and then of the curve times each of those.
constexpr std::size_t kPowers = 4;
using Polynomial = std::array<double, 2 * kPowers>;
using Expanded = std::optional<Polynomial>;

constexpr Polynomial kErfArgument = {0, std::numbers::sqrt2 / 2};
constexpr Polynomial kTanhArgument = {0, ops::kSqrt2OverPi, 0, ops::kSqrt2OverPi* ops::kGeluCubic};
constexpr Polynomial kResult = {0, 0.5, 0, 0, 0, 0.5};

bool is_arithmetic(const Node& node) {
  return node.role == Role::forward &&
         (node.is(ops::kAdd) || node.is(ops::kMul) || node.is(ops::kDiv) || node.is(ops::kPow));
}

Expanded product(const Polynomial& a, const Polynomial& b) {
  Polynomial result{};
  for (std::size_t i = 0; i < a.size(); ++i) {
    for (std::size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i % kPowers + j % kPowers >= kPowers || i + j >= result.size()) return std::nullopt;
      result[i + j] += a[i] * b[j];
    }
  }
  return result;
}

Expanded combine(const Node& node, Polynomial a, const Polynomial& b) {
  if (node.is(ops::kMul)) return product(a, b);
  if (node.is(ops::kAdd)) {
    for (std::size_t i = 0; i < a.size(); ++i) a[i] += b[i];
    return a;
  }
  if (b != Polynomial{b[0]}) return std::nullopt;
  if (node.is(ops::kDiv)) return product(a, {1 / b[0]});
  const Expanded squared = product(a, a);
  if (squared && b[0] == 3) return product(*squared, a);
  return b[0] == 2 ? squared : std::nullopt;
}

class Expansion {
 public:
  Expansion(const Graph& graph, ValueId x, ValueId curve) : graph_(graph), x_(x), curve_(curve) {}

  bool equals(ValueId value, const Polynomial& expected) {
    const Expanded found = expand(value);
    return found && graph_.type(value) == graph_.type(x_) &&
           std::ranges::equal(*found, expected, [&](double number, double exact) {
             return rounds_to(number, exact, graph_.type(x_).dtype);
           });
  }

  /// The nodes that were multiplied out.
  std::vector<NodeId> members;

 private:
  Expanded expand(ValueId value) {
    if (value == x_) return Polynomial{0, 1};
    if (value == curve_) return Polynomial{0, 0, 0, 0, 1};
    if (const std::optional<double> number = known_number(graph_, value))
      return Polynomial{*number};
    const Node& node = *graph_.producer(value);
    if (!is_arithmetic(node) || members.size() == kMostNodes) return std::nullopt;
    members.push_back(graph_.values[value].producer);
    const Expanded left = expand(node.inputs[0]);
    const Expanded right = left ? expand(node.inputs[1]) : std::nullopt;
    return left && right ? combine(node, *left, *right) : std::nullopt;
  }

  const Graph& graph_;
  ValueId x_;
  ValueId curve_;
};

// The values that arithmetic makes `value` from, nearest first.
ValueIds sources_of(const Graph& graph, ValueId value) {
  ValueIds found = {value};
  for (std::size_t i = 0; i < found.size() && found.size() < kMostNodes; ++i) {
    const Node& node = *graph.producer(found[i]);
    if (is_arithmetic(node)) found.insert(found.end(), node.inputs.begin(), node.inputs.end());
  }
  return found;
}

// The values that arithmetic makes from `value`, nearest first.
ValueIds results_of(const Graph& graph, const ir::Readers& readers, ValueId value) {
  ValueIds found = {value};
  for (std::size_t i = 0; i < found.size(); ++i) {
    for (const NodeId id : readers.of(found[i])) {
      if (found.size() == kMostNodes) return found;
      if (is_arithmetic(graph.nodes[id])) found.push_back(graph.nodes[id].output());
    }
  }
  return found;
}

}  // namespace

Alternatives match_gelu(Graph& graph, const ir::Readers& readers, NodeId curve) {
  const Node& node = graph.nodes[curve];
  const bool approximate = node.is(ops::kTanh);
  if (!approximate && !node.is(ops::kErf)) return {};
  for (const ValueId x : sources_of(graph, node.inputs[0])) {
    Expansion argument(graph, x, node.output());
    if (!argument.equals(node.inputs[0], approximate ? kTanhArgument : kErfArgument)) continue;
    for (const ValueId result : results_of(graph, readers, node.output())) {
      Expansion whole = argument;
      if (!whole.equals(result, kResult)) continue;
      whole.members.push_back(curve);
      const Variable input = ir::Access::variable(graph, x);
      return {{whole.members, {x}, [=] { return nn::functional::gelu(input, approximate); }}};
    }
  }
  return {};
}

}  // namespace oarlock::passes

// Works out how each value on the way to a loss would change if two batches were joined.

#include "optim/batch_weight.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "ir/builder.h"
#include "ir/edit.h"
#include "ir/slot.h"
#include "ops/activation.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/source.h"

namespace oarlock::optimizer {
namespace {

using ir::Graph;
using ir::kNone;
using ir::Node;
using ir::ValueId;

/// The most that an epsilon adds to a denominator.
constexpr double kLargestEpsilon = 1e-4;

enum class Level : std::uint8_t {
  fixed,    ///< the same for every batch
  samples,  ///< has an entry for each sample
  total,    ///< a sum over the samples
  other,
};

/// A value is something of `level`, over `divisor` if it has one.
struct Form {
  Level level = Level::other;
  ValueId divisor = kNone;
  /// A total with a constant added, which no longer adds up over batches.
  bool shifted = false;
  /// The elements that were summed into each of its own.
  Dim terms = 1;

  bool plain(Level wanted) const { return level == wanted && divisor == kNone; }
};

/// The nodes that `value` depends on, in order.
std::vector<const Node*> ancestors(const Graph& graph, ValueId value) {
  std::vector<bool> needed(graph.values.size());
  needed[value] = true;
  std::vector<const Node*> found;
  for (ir::NodeId id = graph.node_count() - 1; id >= 0; --id) {
    const Node& node = graph.nodes[id];
    if (std::ranges::none_of(node.outputs, [&](ValueId output) { return needed[output]; }))
      continue;
    for (const ValueId input : node.inputs) needed[input] = true;
    found.push_back(&node);
  }
  std::ranges::reverse(found);
  return found;
}

/// Whether two values are computed in the same way, as the label counts of two heads are.
bool same_value(const Graph& graph, ValueId first, ValueId second) {
  std::set<std::pair<ValueId, ValueId>> seen;
  std::vector<std::pair<ValueId, ValueId>> open = {{first, second}};
  while (!open.empty()) {
    const auto [a, b] = open.back();
    open.pop_back();
    if (a == b || !seen.emplace(a, b).second) continue;
    if (a == kNone || b == kNone) return false;
    const Node& x = *graph.producer(a);
    const Node& y = *graph.producer(b);
    if (x.op != y.op || x.attrs != y.attrs || x.slot != y.slot || x.outputs.size() != 1 ||
        x.inputs.size() != y.inputs.size()) {
      return false;
    }
    for (std::size_t i = 0; i < x.inputs.size(); ++i) open.emplace_back(x.inputs[i], y.inputs[i]);
  }
  return true;
}

class Analysis {
 public:
  Analysis(const Graph& graph, ValueId loss)
      : graph_(graph), forms_(graph.values.size()), trained_(graph.values.size()) {
    const std::vector<const Node*> nodes = ancestors(graph, loss);
    find_batch(nodes);
    for (const Node* node : nodes) {
      for (const ValueId output : node->outputs) {
        trained_[output] = carries_gradient(*node, output);
        forms_[output] = settled(form_of(*node), *node, output);
      }
    }
  }

  const Form& form(ValueId value) const { return forms_[value]; }
  const Dim& batch_size() const { return batch_size_; }

 private:
  /// The batch is the first axis of the feeds: of those where it is free, if there are any.
  void find_batch(const std::vector<const Node*>& nodes) {
    std::optional<Dim> size;
    for (const Node* node : nodes) {
      if (!node->is(ir::kInput) || graph_.type(node->output()).rank() == 0) continue;
      const Dim& first = graph_.type(node->output()).shape.front();
      if (!size || (size->is_known() && !first.is_known())) size = first;
      first.substitute(
          [&](const std::string& name) { return Dim::symbol(*symbols_.insert(name).first); });
    }
    batch_size_ = size.value_or(1);
  }

  bool batch_is_free() const { return !symbols_.empty(); }

  Dim for_twice_the_batch(const Dim& size) const {
    return size.substitute([&](const std::string& name) {
      return Dim::symbol(name) * (symbols_.contains(name) ? 2 : 1);
    });
  }

  bool grows_with_batch(ValueId value) const {
    return std::ranges::any_of(graph_.type(value).shape,
                               [&](const Dim& size) { return for_twice_the_batch(size) != size; });
  }

  std::optional<double> number(ValueId value) const {
    return ops::known_scalar(*graph_.producer(value));
  }

  bool carries_gradient(const Node& node, ValueId output) const {
    if (node.is(ir::kRead)) return node.slot->attr.trainable;
    return is_floating(graph_.type(output).dtype) && !node.is(ops::kDetach) &&
           std::ranges::any_of(node.inputs, [&](ValueId input) { return trained_[input]; });
  }

  /// A free batch size shows in the shapes, which have the last word.
  Form settled(Form form, const Node& node, ValueId output) const {
    if (!batch_is_free()) return form;
    if (grows_with_batch(output)) {
      // Positions may count from the batch's size, as negative indices do, and scale nothing.
      if (!is_floating(graph_.type(output).dtype)) return {Level::samples};
      if (form.level == Level::total) return {};
      if (form.level == Level::fixed) form.level = Level::samples;
    } else if (form.level == Level::samples) {
      form.level = node.is(ops::kSum) ? Level::total : Level::other;
    }
    return form;
  }

  Form form_of(const Node& node) const {
    if (node.is(ir::kInput)) {
      if (graph_.type(node.output()).rank() == 0) return {};
      return {batch_is_free() ? Level::fixed : Level::samples};
    }
    if (node.is(ops::kScalar) && !number(node.output())) return of_size(node.attrs.dim("value"));
    if (node.op->has(ir::kReduction)) return of_reduction(node);
    if (node.is(ops::kAdd) || node.is(ops::kSub)) return of_sum(node.inputs[0], node.inputs[1]);
    if (node.is(ops::kMul)) return of_product(form(node.inputs[0]), form(node.inputs[1]));
    if (node.is(ops::kDiv)) return of_quotient(node.inputs[0], node.inputs[1]);
    if (node.inputs.size() == 1 && is_linear(node)) return form(node.inputs[0]);
    return of_any_function(node.inputs);
  }

  bool is_linear(const Node& node) const {
    if (node.is(ops::kCast)) return graph_.type(node.output()).dtype != boolean;
    return node.op->has(ir::kView) || node.is(ir::kIdentity) || node.is(ops::kNeg);
  }

  Form of_size(const Dim& size) const {
    const Dim doubled = for_twice_the_batch(size);
    if (doubled == size) return {Level::fixed};
    return {doubled == size * 2 ? Level::total : Level::other};
  }

  Form of_any_function(const ir::ValueIds& inputs) const {
    Form result{Level::fixed};
    for (const ValueId input : inputs) {
      if (form(input).plain(Level::samples)) {
        result.level = Level::samples;
      } else if (!form(input).plain(Level::fixed)) {
        return {};
      }
    }
    return result;
  }

  Form of_reduction(const Node& node) const {
    Form result = node.is(ops::kSum) ? form(node.inputs[0]) : of_any_function(node.inputs);
    const Ints axes = node.attrs.ints("axes");
    for (const std::int64_t axis : axes) {
      result.terms = result.terms * graph_.type(node.inputs[0]).shape[axis];
    }
    if (!batch_is_free() && result.level == Level::samples && axes.front() == 0) {
      result.level = node.is(ops::kSum) ? Level::total : Level::other;
    }
    return result;
  }

  Form of_sum(ValueId first, ValueId second) const {
    if (form(first).plain(Level::fixed)) std::swap(first, second);
    const Form& a = form(first);
    const Form& b = form(second);
    if (a.level == b.level && same_value(graph_, a.divisor, b.divisor)) {
      return {a.level, a.divisor, a.shifted || b.shifted};
    }
    if (a.level != Level::total || !b.plain(Level::fixed)) return of_any_function({first, second});
    // A penalty on the weights survives averaging, but adding up would count it once per batch.
    if (a.divisor == kNone && trained_[second]) return {};
    return {Level::total, a.divisor, a.shifted || number(second) != 0.0};
  }

  static Form of_product(const Form& a, const Form& b) {
    if (a.divisor != kNone && b.divisor != kNone) return {};
    const auto [low, high] = std::minmax(a.level, b.level);
    if (high == Level::total && low != Level::fixed) return {};
    return {high, std::max(a.divisor, b.divisor), a.shifted || b.shifted};
  }

  Form of_quotient(ValueId top, ValueId bottom) const {
    if (is_fixed_count(form(top), bottom)) return {Level::total, bottom};
    const ValueId count = unguarded(bottom);
    if (form(count).plain(Level::total) && !form(count).shifted && !trained_[count] &&
        element_count(graph_.type(count).shape) == 1) {
      // A penalty that is divided by the count is not a sum over the samples.
      if (form(top).shifted) return {};
      return of_product(form(top), {Level::fixed, count});
    }
    return of_product(form(top), of_any_function({bottom}));
  }

  /// With a fixed batch size, only its value tells a mean's count from any other number.
  bool is_fixed_count(const Form& top, ValueId bottom) const {
    if (batch_is_free() || !top.plain(Level::total) || !graph_.producer(bottom)->is(ops::kScalar)) {
      return false;
    }
    const std::optional<double> count = number(bottom);
    const auto matches = [&](const Dim& size) {
      return size.is_known() && static_cast<double>(size.value()) == count;
    };
    return !count || matches(batch_size_) || matches(top.terms);
  }

  /// A denominator without what keeps it from being zero.
  ValueId unguarded(ValueId value) const {
    for (ValueId inner = value; inner != kNone; inner = guarded_by(*graph_.producer(value))) {
      value = inner;
    }
    return value;
  }

  ValueId guarded_by(const Node& node) const {
    const ir::ValueIds& in = node.inputs;
    if (node.is(ops::kCast) && is_linear(node)) return in[0];
    if (node.is(ops::kClip)) {
      return node.attrs.number("low") <= 1 && std::isinf(node.attrs.number("high")) ? in[0] : kNone;
    }
    if (node.is(ops::kWhere)) {
      const Node& test = *graph_.producer(in[0]);
      const bool tests_zero =
          test.is(ops::kEqual) && test.inputs[0] == in[2] && number(test.inputs[1]) == 0.0;
      return tests_zero ? in[2] : kNone;
    }
    if (!node.is(ops::kMaximum) && !node.is(ops::kAdd)) return kNone;
    for (const int side : {0, 1}) {
      const std::optional<double> least = number(in[side]);
      if (least && *least >= 0 && *least <= (node.is(ops::kAdd) ? kLargestEpsilon : 1)) {
        return in[1 - side];
      }
    }
    return kNone;
  }

  const Graph& graph_;
  std::set<std::string> symbols_;
  Dim batch_size_;
  std::vector<Form> forms_;
  std::vector<bool> trained_;
};

}  // namespace

std::optional<Variable> batch_weight(const Variable& loss) {
  Graph& graph = *ir::build_context().main;
  const std::lock_guard lock(graph.mutex);
  ir::unfuse_all(graph);
  const ValueId value = ir::resolve(graph, loss);
  const Analysis analysis(graph, value);
  const Form& form = analysis.form(value);
  if (form.level != Level::total) return ops::scalar(analysis.batch_size(), int64);
  if (form.divisor == kNone) return std::nullopt;
  return ir::Access::variable(graph, form.divisor);
}

}  // namespace oarlock::optimizer

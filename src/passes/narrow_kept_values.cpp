// Stores in 16 bits what a 16-bit op keeps for backward: it is narrowed as it is made, and widened
// again just before it is read. Forward readers see the rounded value too, since a gradient may
// compare it with their results. The pass follows the fusions that decide what is kept, and comes
// before those that put its casts into their neighbours' loops.
//
// An error in forward reaches every later layer, and bfloat16's would swamp that of int16 products.
// With those, forward is therefore spared the rounding wherever that is safe.

#include <algorithm>
#include <map>
#include <ranges>

#include "ir/edit.h"
#include "ir/op.h"
#include "ops/activation.h"
#include "ops/attention.h"
#include "ops/elementwise.h"
#include "ops/fused.h"
#include "ops/matmul.h"
#include "ops/precision.h"
#include "ops/quantized.h"
#include "passes/pass.h"

namespace oarlock::passes {
namespace {

using ir::Graph;
using ir::kNone;
using ir::Node;
using ir::ValueId;

/// The precision in which the node takes `value`: float32 if any op of its body needs that.
DType precision_of_read(const Node& node, ValueId value) {
  DType precision = float32;
  for (const Node& op : ops::ops_of(node)) {
    if (std::ranges::count(op.inputs, value) == 0) continue;
    precision = ops::precision_of(op);
    if (precision == float32) break;
  }
  return precision;
}

/// Why the result `value` of `op` must stay in float32, or null.
const char* obstacle(const Node& op, ValueId value, DType dtype) {
  if (value != op.output() || op.op->has(ir::kReduction)) return "it is a sum or a statistic";
  const auto is_exact = [&](const char* bound) {
    const auto number = static_cast<float>(op.attrs.number(bound));
    return Tensor::full({}, number, dtype).item() == number;
  };
  // The gradient finds the clipped elements by comparing the result with the bounds.
  if (op.is(ops::kClip) && !(is_exact("low") && is_exact("high"))) {
    return "rounding would move a clip's bounds";
  }
  return nullptr;
}

class Narrowing {
 public:
  explicit Narrowing(const Context& pass)
      : pass_(pass), graph_(pass.graph), values_(graph_.values.size()) {}

  void run() {
    for (const Node& node : graph_.nodes) survey(node);
    for (const Node& node : std::views::reverse(graph_.nodes)) survey_forward(node);
    ops::rebuild(graph_, [&](Node node, ir::NodeId) { append(std::move(node)); });
    ir::remove_dead_nodes(graph_);
  }

 private:
  struct Value {
    /// What it is a view of, or else itself. The other fields are used only in that one.
    ValueId base = kNone;
    bool is_kept = false;
    bool has_float32_reader = false;
    DType read_as = float32;
    /// Its 16-bit form, if it has one.
    ValueId narrow = kNone;
    /// A float32 op made it, so float32 readers still get it unrounded.
    bool is_precise = false;
    bool is_attended = false;
    /// Forward finds something in it, such as a maximum, a comparison or a norm's statistics, that
    /// must fit the value that all other readers see.
    bool must_agree = false;
    bool forward_is_spared = false;
  };

  void survey(const Node& node) {
    const bool is_view = ops::is_plain_view(node);
    for (const ValueId output : node.outputs)
      values_[output].base = is_view ? values_[node.inputs[0]].base : output;
    if (is_view || node.role != Role::backward || node.op->has(ir::kEffect)) return;
    for (const ValueId input : node.inputs) {
      Value& value = values_[values_[input].base];
      value.is_kept = true;
      value.read_as = precision_of_read(node, input);
      value.has_float32_reader |= value.read_as == float32;
    }
  }

  void survey_forward(const Node& node) {
    if (node.role != Role::forward || ops::is_plain_view(node) || node.op->has(ir::kEffect)) return;
    bool must_agree = !node.is(ops::kMatmul);
    if (node.op->has(ir::kElementwise)) {
      // Backward may make a result that is not kept again, from the rounded inputs.
      const Value& result = values_[node.output()];
      must_agree =
          graph_.type(node.output()).dtype != float32 || (result.must_agree && !result.is_kept);
    }
    for (const ValueId input : node.inputs) {
      Value& value = values_[values_[input].base];
      value.is_attended |= node.is(ops::kAttention);
      value.must_agree |= must_agree;
    }
  }

  void append(Node node) {
    if (!ops::is_plain_view(node) && !node.op->has(ir::kEffect)) {
      for (const ValueId input : ir::ValueIds(node.inputs)) redirect(node, input);
    }
    const Node& placed = graph_.nodes[graph_.append(std::move(node))];
    if (ops::is_widening(graph_, placed)) {
      values_[placed.output()].narrow = placed.inputs[0];
    } else if (placed.role == Role::forward && !placed.inputs.empty()) {
      for (const ValueId output : placed.outputs) narrow_if_kept(placed, output);
    }
  }

  void narrow_if_kept(const Node& node, ValueId id) {
    Value& value = values_[id];
    // Of a quantised weight, only the blocks are kept.
    if (!value.is_kept || graph_.type(id).dtype != float32 || node.is(ops::kDequantize)) return;
    const Node& op = *std::ranges::find_if(ops::ops_of(node), [&](const Node& inner) {
      return std::ranges::count(inner.outputs, id) > 0;
    });
    value.is_precise = ops::precision_of(op) == float32;
    if (value.is_precise && value.has_float32_reader) return;
    const DType dtype = value.is_precise ? value.read_as : ops::precision_of(op);
    if (const char* reason = obstacle(op, id, dtype)) return pass_.decline(reason);
    const bool spares_forward = pass_.strategy.int16_products && dtype == bfloat16;
    if (spares_forward && value.is_attended && !op.attrs.flag(ops::kNarrowsAll)) {
      return pass_.decline("attention's softmax would magnify the rounding");
    }
    value.forward_is_spared = spares_forward && !value.must_agree;
    value.narrow = ops::append_cast(graph_, id, dtype, node);
    pass_.rewrote();
  }

  void redirect(Node& reader, ValueId input) {
    const ValueId base = values_[input].base;
    const Value& value = values_[base];
    if (value.narrow == kNone || (value.is_precise && precision_of_read(reader, input) == float32))
      return;
    if (value.forward_is_spared && reader.role == Role::forward) return;
    const bool is_loop = reader.op->has(ir::kElementwise) || reader.is(ops::kFusedLoop);
    // A loop converts as it loads, which costs less than sharing a widened copy would.
    const bool is_private =
        is_loop && input == base && graph_.type(input).shape == graph_.type(reader.output()).shape;
    const ValueId wide = is_private ? widen(value.narrow, reader) : shared_copy(input, reader);
    ir::replace_input(reader, input, wide);
  }

  ValueId shared_copy(ValueId value, const Node& reader) {
    const auto [entry, is_new] = copies_.try_emplace({value, reader.role});
    if (!is_new) return entry->second;
    const ValueId base = values_[value].base;
    return entry->second =
               value == base
                   ? widen(values_[base].narrow, reader)
                   : ops::append_views(graph_, value, shared_copy(base, reader), reader.role);
  }

  ValueId widen(ValueId narrow, const Node& reader) {
    // A float32 weight is there anyway, so it is rounded again instead of being kept.
    const Node& source = *graph_.producer(narrow);
    if (source.is(ops::kCast) && ops::is_weight(graph_, source.inputs[0])) {
      narrow = ops::append_cast(graph_, source.inputs[0], graph_.type(narrow).dtype, reader);
    }
    return ops::append_cast(graph_, narrow, float32, reader);
  }

  const Context& pass_;
  Graph& graph_;
  std::vector<Value> values_;
  /// Forward and backward never share a widened copy, which would stay alive between them.
  std::map<std::pair<ValueId, Role>, ValueId> copies_;
};

}  // namespace

void narrow_kept_values(const Context& pass) {
  const auto is_involved = [&](const Node& op) {
    return ops::precision_of(op) != float32 || ops::is_widening(pass.graph, op);
  };
  const auto has_half = [&](const Node& node) {
    return std::ranges::any_of(ops::ops_of(node), is_involved);
  };
  if (std::ranges::any_of(pass.graph.nodes, has_half)) Narrowing(pass).run();
}

}  // namespace oarlock::passes

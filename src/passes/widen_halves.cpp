// Puts all arithmetic into float32, so that no pattern or fusion needs a 16-bit form. An op on
// 16-bit variables gets their dtype as its precision, like one that mixed precision chose. What is
// left in 16 bits is what lies outside the step (feeds, state and fetches), and the results of the
// casts that must round. narrow_operands later gives those to the products as they are.
// With int16_products, the matmuls that mixed precision chose round their own operands.

#include <algorithm>
#include <map>

#include "ir/edit.h"
#include "ir/op.h"
#include "ir/slot.h"
#include "ops/elementwise.h"
#include "ops/fused.h"
#include "ops/matmul.h"
#include "ops/precision.h"
#include "ops/quantized.h"
#include "ops/source.h"
#include "ops/stored_cast.h"
#include "passes/pass.h"

namespace oarlock::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::ValueId;

std::optional<DType> half_dtype_of(const Graph& graph, const Node& node) {
  for (const ir::ValueIds* values : {&node.inputs, &node.outputs}) {
    for (const ValueId value : *values) {
      if (is_half(graph.type(value).dtype)) return graph.type(value).dtype;
    }
  }
  return std::nullopt;
}

bool is_source(const Node& node) {
  return (node.is(ir::kRead) && node.inputs.empty()) || node.is(ir::kInput) ||
         node.is(ops::kConstant);
}

bool needs_rewriting(const Graph& graph, const Node& node) {
  if (ops::precision_of(node) != float32) return true;
  return half_dtype_of(graph, node) && !is_source(node) && !ops::is_widening(graph, node);
}

class Widening {
 public:
  explicit Widening(const Context& pass) : pass_(pass), graph_(pass.graph) {
    for (ValueId value = 0; value < graph_.value_count(); ++value) {
      wide_.push_back(value);
      dtypes_.push_back(graph_.type(value).dtype);
    }
    exit_dtypes_.resize(wide_.size(), float32);
    for (const Node& node : graph_.nodes) {
      precisions_.push_back(half_dtype_of(graph_, node));
      if (node.role != Role::forward) continue;
      for (const ValueId output : node.outputs) {
        if (dtypes_[output] == float32) exit_dtypes_[output] = ops::precision_of(node);
      }
    }
  }

  void run() {
    ops::rebuild(graph_,
                 [&](Node node, ir::NodeId id) { append(std::move(node), precisions_[id]); });
    // Recognition follows these to the gradients of what it replaces.
    for (ir::GradientRecord& record : graph_.gradient_records) {
      forward(record.output_gradients);
      forward(record.input_gradients);
    }
    ir::remove_dead_nodes(graph_);
  }

 private:
  void forward(ir::ValueIds& values) const {
    for (ValueId& value : values) {
      if (value != ir::kNone) value = wide_[value];
    }
  }

  void append(Node node, std::optional<DType> precision) {
    if (precision) pass_.rewrote();
    if (node.is(ir::kWrite) || node.is(ir::kFetch)) return append_exit(std::move(node));
    if (node.is(ops::kWeightCast)) return replace_weight_cast(node);
    if (precision && node.is(ops::kCast)) return replace_cast(node);
    forward(node.inputs);
    if (!precision) {
      if (pass_.strategy.int16_products && node.is(ops::kMatmul) &&
          is_half(ops::precision_of(node))) {
        node.attrs.set({ops::kMayUseInt16, true});
      }
      graph_.append(std::move(node));
    } else if (node.is(ir::kRead) && !node.inputs.empty()) {
      wide_[node.output()] = rounded(node.inputs[0], *precision, node);
    } else if (is_source(node)) {
      graph_.append(node);
      wide_[node.output()] = ops::append_cast(graph_, node.output(), float32, node);
    } else {
      append_in_float32(std::move(node), *precision);
    }
  }

  void append_in_float32(Node node, DType precision) {
    for (const ValueId output : node.outputs) {
      if (is_half(dtypes_[output])) graph_.values[output].type.dtype = float32;
    }
    if (node.attrs.has("dtype")) node.attrs.set({"dtype", float32});
    if (!node.inputs.empty()) ops::set_precision(node, precision);
    graph_.append(std::move(node));
  }

  void append_exit(Node node) {
    const ValueId value = node.inputs[0];
    ValueId& input = node.inputs[0] = wide_[value];
    if (is_half(dtypes_[value])) input = ops::append_cast(graph_, input, dtypes_[value], node);
    if (is_half(exit_dtypes_[value])) {
      input = rounded(input, exit_dtypes_[value], node);
      pass_.rewrote();
    }
    graph_.append(std::move(node));
  }

  ValueId converted(ValueId value, DType to, const Node& like) {
    return graph_.type(value).dtype == to ? value : ops::append_cast(graph_, value, to, like);
  }

  ValueId rounded(ValueId value, DType dtype, const Node& like) {
    if (!is_floating(graph_.type(value).dtype)) value = converted(value, float32, like);
    return converted(converted(value, dtype, like), float32, like);
  }

  void replace_cast(const Node& cast) {
    const ValueId source = wide_[cast.inputs[0]];
    const DType to = dtypes_[cast.output()];
    wide_[cast.output()] = is_half(to) ? rounded(source, to, cast) : converted(source, to, cast);
  }

  void replace_weight_cast(const Node& cast) {
    const ValueId source = wide_[cast.inputs[0]];
    const DType to = dtypes_[cast.output()];
    const bool spares_gradient =
        cast.role == Role::backward && (to != float16 || cast.attrs.flag("merged"));
    // Rounding a weight to bfloat16 first would save nothing, and cost ten times int16's error.
    const bool spares_weight =
        pass_.strategy.int16_products && to == bfloat16 && !cast.attrs.flag("stored");
    ValueId& result = wide_[cast.output()];
    if (to == float32 || spares_gradient || is_stored_within(source, to)) {
      result = source;
    } else if (spares_weight) {
      result = source;
    } else if (cast.attrs.flag("stored") && ops::is_weight(graph_, source)) {
      result = ops::append_views(graph_, source, stored_weight(source, to, cast), cast.role);
    } else {
      result = rounded(source, to, cast);
    }
  }

  /// Whether the value is stored in this dtype or in fewer bits, so that rounding would gain
  /// nothing.
  bool is_stored_within(ValueId value, DType dtype) const {
    const Node& source = *graph_.producer(ops::viewed_value(graph_, value));
    if (source.is(ops::kDequantize)) return true;
    return ops::is_widening(graph_, source) && graph_.type(source.inputs[0]).dtype == dtype;
  }

  ValueId stored_weight(ValueId weight, DType dtype, const Node& like) {
    const ValueId read = ops::viewed_value(graph_, weight);
    const auto [entry, is_new] = stored_.try_emplace({graph_.producer(read)->slot->name, dtype});
    if (!is_new) return entry->second;
    const ValueId copy = ops::add_twin(graph_, read, dtype);
    Node cast = ops::cast_node(read, copy, dtype, like);
    cast.op = &ops::kStoredCast;
    graph_.append(std::move(cast));
    return entry->second = ops::append_cast(graph_, copy, float32, like);
  }

  const Context& pass_;
  Graph& graph_;
  // Of the values and the nodes as they were before the pass.
  ir::ValueIds wide_;
  std::vector<DType> dtypes_;
  /// What a float32 value is rounded to if it is fetched or assigned: its op's precision.
  std::vector<DType> exit_dtypes_;
  std::vector<std::optional<DType>> precisions_;
  /// The widened copies, by the weight's name and the stored dtype.
  std::map<std::pair<std::string, DType>, ValueId> stored_;
};

}  // namespace

void widen_halves(const Context& pass) {
  const auto is_involved = [&](const Node& node) {
    return std::ranges::any_of(ops::ops_of(node),
                               [&](const Node& op) { return needs_rewriting(pass.graph, op); });
  };
  if (std::ranges::none_of(pass.graph.nodes, is_involved)) return;
  ir::unfuse_all(pass.graph);
  Widening(pass).run();
}

}  // namespace oarlock::passes

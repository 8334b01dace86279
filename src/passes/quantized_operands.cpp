// A quantised weight is there to save memory, so no decoded copy of it may last. A product takes
// its blocks, and a gather picks blocks before they are decoded. Any other reader gets a copy of
// its own, which is made just before it and dies with it.

#include "passes/quantized_operands.h"

#include <algorithm>

#include "base/ints.h"
#include "ir/edit.h"
#include "ops/fused.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/precision.h"
#include "ops/quantized.h"

namespace oarlock::passes {
namespace {

using ir::Node;
using ir::ValueId;

class QuantizedOperands {
 public:
  explicit QuantizedOperands(const Context& pass) : pass_(pass), graph_(pass.graph) {}

  void run() {
    ops::rebuild(graph_, [&](Node node, ir::NodeId) {
      if (node.is(ops::kGather) && try_gather(node)) return;
      if (!ops::is_plain_view(node)) {
        for (const ValueId input : ir::ValueIds(node.inputs)) {
          if (is_quantized(input) && !try_product(node, input)) decode_for(node, input);
        }
      }
      graph_.append(std::move(node));
    });
    ir::remove_dead_nodes(graph_);
  }

 private:
  const Node& source_of(ValueId value) const {
    return *graph_.producer(ops::viewed_value(graph_, value));
  }

  /// Whether the value is a view of a decoded weight, as opposed to rows picked from one.
  bool is_quantized(ValueId value) const {
    const Node& source = source_of(value);
    return source.is(ops::kDequantize) && graph_.producer(source.inputs[0])->inputs.empty();
  }

  /// For a value that `is_quantized`. None unless it is the whole weight, or its transpose.
  std::optional<ops::QuantizedOperand> as_operand(ValueId value) const {
    const auto [node, is_columns] = ops::behind_transposes(graph_, value);
    if (!node->is(ops::kDequantize)) return std::nullopt;
    return ops::QuantizedOperand{node->attrs.dim("length"), is_columns};
  }

  bool try_gather(const Node& gather) {
    if (!is_quantized(gather.inputs[0]) || gather.attrs.integer("axis") != 0) return false;
    const auto table = as_operand(gather.inputs[0]);
    if (!table || table->is_columns) return false;
    Node narrow = gather;
    narrow.inputs[0] = source_of(gather.inputs[0]).inputs[0];
    const Shape& blocks = graph_.type(narrow.inputs[0]).shape;
    Shape shape = graph_.type(gather.inputs[1]).shape;
    shape.insert(shape.end(), blocks.begin() + 1, blocks.end());
    const ValueId rows =
        graph_.add_value({uint8, shape}, graph_.values[gather.output()].name + ".blocks");
    narrow.outputs = {rows};
    if (std::ssize(shape) > kMaxRank || !pass_.supports(narrow)) return false;
    graph_.append(std::move(narrow));
    graph_.append(ops::dequantize_node(rows, gather.output(), table->length, gather));
    pass_.rewrote();
    return true;
  }

  bool try_product(Node& node, ValueId input) {
    std::ptrdiff_t reads = 0;
    for (const Node& op : ops::ops_of(node)) reads += std::ranges::count(op.inputs, input);
    const Node& first = ops::ops_of(node).front();
    const auto operand = as_operand(input);
    if (!operand || reads != 1 || !ops::takes_blocks(first) ||
        first.inputs[ops::kBlocksInput] != input) {
      return false;
    }
    Node narrow = node;
    ir::replace_input(narrow, input, source_of(input).inputs[0]);
    operand->write_to((narrow.body.empty() ? narrow : narrow.body.front()).attrs);
    if (!pass_.supports(narrow)) return false;
    node = std::move(narrow);
    pass_.rewrote();
    return true;
  }

  void decode_for(Node& reader, ValueId input) {
    const Node source = source_of(input);
    const ValueId copy = ops::add_twin(graph_, source.output(), float32);
    graph_.append(ops::dequantize_node(source.inputs[0], copy, source.attrs.dim("length"), reader));
    ir::replace_input(reader, input, ops::append_views(graph_, input, copy, reader.role));
    pass_.decline("a quantised weight is decoded whole for this reader");
  }

  const Context& pass_;
  ir::Graph& graph_;
};

}  // namespace

void quantized_operands(const Context& pass) {
  const auto decodes = [](const Node& node) { return node.is(ops::kDequantize); };
  if (std::ranges::any_of(pass.graph.nodes, decodes)) QuantizedOperands(pass).run();
}

}  // namespace oarlock::passes

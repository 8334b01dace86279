// Gives each product, and each gather, its operands in the dtype that they are stored in. A cast to
// float32 remains only where the backend has no kernel for the 16-bit operand. This saves the
// widened copy, and lets a backend use 16-bit instructions.

#include "passes/narrow_operands.h"

#include <algorithm>
#include <map>

#include "ir/edit.h"
#include "ops/fused.h"
#include "ops/indexing.h"
#include "ops/precision.h"
#include "passes/quantized_operands.h"

namespace oarlock::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::ValueId;
using ir::ValueIds;

class NarrowOperands {
 public:
  explicit NarrowOperands(const Context& pass) : pass_(pass), graph_(pass.graph) {}

  void run() {
    ops::rebuild(graph_, [&](Node node, ir::NodeId) {
      if (node.is(ops::kGather) && is_widened(node.inputs[0])) return append_gather(node);
      narrow_product(node);
      graph_.append(std::move(node));
    });
    ir::remove_dead_nodes(graph_);
  }

 private:
  const Node& source_of(ValueId value) const {
    return *graph_.producer(ops::viewed_value(graph_, value));
  }

  bool is_widened(ValueId value) const { return ops::is_widening(graph_, source_of(value)); }

  /// The same view of the value that was widened.
  ValueId narrow_form(ValueId value, Role role) {
    const auto [entry, is_new] = narrow_forms_.try_emplace({value, role});
    if (is_new) entry->second = ops::append_views(graph_, value, source_of(value).inputs[0], role);
    return entry->second;
  }

  // Only the rows that are picked are widened.
  void append_gather(const Node& gather) {
    Node narrow = gather;
    const ValueId table = narrow.inputs[0] = narrow_form(gather.inputs[0], gather.role);
    const ValueId rows = ops::add_twin(graph_, gather.output(), graph_.type(table).dtype);
    narrow.outputs = {rows};
    if (!pass_.supports(narrow)) {
      graph_.append(gather);
      return pass_.decline("the backend gathers only from float32");
    }
    graph_.append(std::move(narrow));
    graph_.append(ops::cast_node(rows, gather.output(), float32, gather));
    pass_.rewrote();
  }

  /// The widened inputs that nothing in the node reads but products.
  ValueIds candidates(const Node& node) const {
    ValueIds found;
    if (std::ranges::none_of(ops::ops_of(node), ops::is_product)) return found;
    for (const ValueId input : node.inputs) {
      const auto needs_float32 = [&](const Node& op) {
        return !ops::is_product(op) && std::ranges::count(op.inputs, input) > 0;
      };
      if (is_widened(input) && std::ranges::none_of(ops::ops_of(node), needs_float32) &&
          std::ranges::count(found, input) == 0) {
        found.push_back(input);
      }
    }
    return found;
  }

  // All operands are offered together first, since a kernel may need them to have one dtype.
  void narrow_product(Node& node) {
    const ValueIds operands = candidates(node);
    if (operands.empty() || try_narrow(node, operands)) return;
    for (const ValueId operand : operands) {
      if (operands.size() == 1 || !try_narrow(node, {operand})) {
        pass_.decline("the backend takes this operand only in float32");
      }
    }
  }

  bool try_narrow(Node& node, const ValueIds& operands) {
    Node narrow = node;
    for (const ValueId operand : operands) {
      ir::replace_input(narrow, operand, narrow_form(operand, node.role));
    }
    // A product takes mixed operands only once its precision is stated, even if that is float32.
    for (Node& op : narrow.body.empty() ? std::span(&narrow, 1) : std::span(narrow.body)) {
      if (ops::is_product(op)) ops::set_precision(op, ops::precision_of(op));
    }
    if (!pass_.supports(narrow)) return false;
    node = std::move(narrow);
    pass_.rewrote(std::ssize(operands));
    return true;
  }

  const Context& pass_;
  Graph& graph_;
  std::map<std::pair<ValueId, Role>, ValueId> narrow_forms_;
};

}  // namespace

void narrow_operands(const Context& pass) {
  quantized_operands(pass);
  const auto is_widening = [&](const Node& node) { return ops::is_widening(pass.graph, node); };
  if (std::ranges::any_of(pass.graph.nodes, is_widening)) NarrowOperands(pass).run();
}

}  // namespace oarlock::passes

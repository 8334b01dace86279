#include "passes/fusion/batch_norm_units.h"

#include <algorithm>

#include "ir/duplicate.h"
#include "ops/activation.h"
#include "ops/conv.h"
#include "ops/conv_unit.h"
#include "ops/elementwise.h"
#include "ops/norm.h"

namespace oarlock::passes {
namespace {

using ir::Graph;
using ir::kNone;
using ir::Node;
using ir::NodeId;
using ir::ValueId;

struct Branch {
  NodeId conv = kNone;
  NodeId norm = kNone;
};

struct Unit {
  Branch main;
  Branch shortcut;
  NodeId add = kNone;
  NodeId clip = kNone;

  NodeId root() const { return std::max({main.norm, add, clip}); }
};

bool is_elementwise_without_broadcast(const Graph& graph, const Node& node) {
  return std::ranges::all_of(
      node.inputs, [&](ValueId input) { return graph.type(input) == graph.type(node.output()); });
}

class ForwardSweep {
 public:
  ForwardSweep(const Context& pass, UnitKind kind)
      : pass_(pass), graph_(pass.graph), readers_(pass.graph), kind_(kind) {}

  /// Returns where the fused nodes stand.
  std::vector<NodeId> run() const {
    std::vector<NodeId> fused;
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      if (!graph_.nodes[id].is(ops::kBatchNorm)) continue;
      for (const Unit& unit : candidates(id)) {
        const TreeFusion fusion = fusion_of(unit);
        if (!fusion.is_possible(pass_, readers_)) continue;
        fusion.apply(pass_);
        fused.push_back(unit.root());
        break;
      }
    }
    return fused;
  }

 private:
  ValueId result(NodeId id) const { return graph_.nodes[id].output(); }

  // The node of this op that follows `id`, if the value between them can be hidden.
  NodeId next(NodeId id, const ir::OpDef& op) const {
    const auto readers = readers_.of(result(id));
    if (std::ranges::none_of(readers, [&](NodeId reader) { return graph_.nodes[reader].is(op); }))
      return kNone;
    if (readers.size() > 1) pass_.decline("an intermediate is fetched or has a second reader");
    return readers_.only(result(id));
  }

  Branch branch_of(NodeId norm) const {
    const NodeId id = graph_.values[graph_.nodes[norm].inputs[0]].producer;
    const Node& source = graph_.nodes[id];
    const bool is_conv =
        (source.is(ops::kFusedDepthwise) ? source.body.back() : source).is(ops::kConv);
    return {kind_ == UnitKind::convolution && is_conv ? id : kNone, norm};
  }

  void find_shortcut(Unit& unit) const {
    const NodeId add = next(unit.main.norm, ops::kAdd);
    if (add == kNone) return;
    if (!is_elementwise_without_broadcast(graph_, graph_.nodes[add])) {
      pass_.decline("the addition broadcasts");
      return;
    }
    unit.add = add;
    const ir::ValueIds& terms = graph_.nodes[add].inputs;
    const ValueId other = terms[terms[0] == result(unit.main.norm) ? 1 : 0];
    const NodeId source = graph_.values[other].producer;
    if (graph_.nodes[source].is(ops::kBatchNorm) && result(source) == other &&
        readers_.only(other) == add) {
      unit.shortcut = branch_of(source);
    }
  }

  // From the largest to the smallest.
  std::vector<Unit> candidates(NodeId norm) const {
    Unit unit{.main = branch_of(norm)};
    if (kind_ == UnitKind::convolution && unit.main.conv == kNone) {
      pass_.decline("the batch norm does not follow a convolution");
      return {};
    }
    if (kind_ != UnitKind::activation) find_shortcut(unit);
    if (kind_ == UnitKind::residual && unit.add == kNone) return {};
    unit.clip = next(unit.root(), ops::kClip);
    if (kind_ == UnitKind::activation && unit.clip == kNone) {
      pass_.decline("no ReLU or other clip is the only reader of the batch norm");
      return {};
    }
    std::vector<Unit> units = {unit};
    if (unit.shortcut.norm != kNone) units.push_back({unit.main, {}, unit.add, unit.clip});
    if (kind_ == UnitKind::convolution && unit.root() != norm) units.push_back({unit.main});
    return units;
  }

  TreeFusion fusion_of(const Unit& unit) const {
    std::vector<NodeId> members = {unit.main.conv,     unit.main.norm, unit.shortcut.conv,
                                   unit.shortcut.norm, unit.add,       unit.clip};
    std::erase(members, kNone);
    ir::ValueIds outputs = {result(unit.root())};
    for (const Branch& branch : {unit.main, unit.shortcut}) {
      if (branch.norm == kNone) continue;
      const ir::ValueIds& results = graph_.nodes[branch.norm].outputs;
      outputs.insert(outputs.end(), results.begin() + 1, results.end());
      // Where no gradient needs it, the main convolution writes where the unit's result will be.
      if (branch.conv != kNone && readers_.only(result(branch.conv)) != unit.main.norm)
        outputs.push_back(result(branch.conv));
    }
    const ir::OpDef& op = unit.main.conv != kNone ? ops::kFusedResUnit : ops::kFusedBatchNorm;
    return {graph_, op, members, unit.root(), outputs};
  }

  const Context& pass_;
  const Graph& graph_;
  ir::Readers readers_;
  UnitKind kind_;
};

// The form that stores the gradient behind the clip, which is the shortcut's gradient too. A unit's
// result often has two readers, so it also takes in the sum of their gradients.
std::optional<TreeFusion> storing_gradient(const Graph& graph, const ir::Readers& readers,
                                           NodeId clip_grad) {
  const Node& masked = graph.nodes[clip_grad];
  for (const NodeId id : readers.of(masked.output())) {
    const Node& gradient = graph.nodes[id];
    if (!gradient.is(ops::kBatchNormGrad) || gradient.inputs[0] != masked.output()) continue;
    std::vector<NodeId> members = {clip_grad, id};
    const NodeId sum = graph.values[masked.inputs[0]].producer;
    if (graph.nodes[sum].is(ops::kAdd) && readers.only(masked.inputs[0]) == clip_grad &&
        is_elementwise_without_broadcast(graph, graph.nodes[sum])) {
      members.push_back(sum);
    }
    ir::ValueIds outputs = gradient.outputs;
    outputs.push_back(masked.output());
    return TreeFusion(graph, ops::kFusedBatchNormGrad, members, clip_grad, outputs);
  }
  return std::nullopt;
}

void fuse_gradients(const Context& pass, const ir::Readers& readers, const Node& unit) {
  const Node& clip = unit.body.back();
  if (!clip.is(ops::kClip)) return;
  const Node& before_clip = unit.body[unit.body.size() - 2];
  for (const NodeId id : readers.of(clip.output())) {
    if (!is_gradient_of_clip(pass.graph, pass.graph.nodes[id], clip)) continue;
    std::optional<TreeFusion> fusion;
    if (before_clip.is(ops::kBatchNorm))
      fusion = recomputing_gradient(pass.graph, readers, before_clip, id);
    if (!fusion) fusion = storing_gradient(pass.graph, readers, id);
    if (fusion && fusion->is_possible(pass, readers)) fusion->apply(pass);
  }
}

}  // namespace

void fuse_units(const Context& pass, UnitKind kind) {
  const std::vector<NodeId> units = ForwardSweep(pass, kind).run();
  if (units.empty()) return;
  const ir::Readers readers(pass.graph);
  for (const NodeId id : units) fuse_gradients(pass, readers, pass.graph.nodes[id]);
}

Node normalization_of(const Node& batch_norm) {
  const ir::ValueIds& in = batch_norm.inputs;
  Node node;
  node.op = &ops::kNormalize;
  node.inputs = {in[0], in[1], in[2], batch_norm.outputs[1], batch_norm.outputs[2]};
  node.outputs = {batch_norm.output()};
  node.where = batch_norm.where;
  node.serial = ir::next_serial();
  return node;
}

bool is_gradient_of_clip(const Graph& graph, const Node& node, const Node& clip) {
  const auto same = [&](const char* bound) {
    return node.attrs.number(bound) == clip.attrs.number(bound);
  };
  return node.is(ops::kClipGrad) && node.inputs[0] != clip.output() &&
         node.inputs[1] == clip.output() && same("low") && same("high") &&
         is_elementwise_without_broadcast(graph, node);
}

std::optional<TreeFusion> recomputing_gradient(Graph& graph, const ir::Readers& readers,
                                               const Node& batch_norm, NodeId clip_grad) {
  const Node& masked = graph.nodes[clip_grad];
  const NodeId id = readers.only(masked.output());
  const ir::ValueIds operands = {masked.output(), batch_norm.inputs[0], batch_norm.inputs[1],
                                 batch_norm.outputs[1], batch_norm.outputs[2]};
  if (id == kNone || !graph.nodes[id].is(ops::kBatchNormGrad) || graph.nodes[id].inputs != operands)
    return std::nullopt;
  TreeFusion fusion(graph, ops::kFusedBatchNormGrad, {clip_grad, id}, clip_grad,
                    graph.nodes[id].outputs);
  fusion.compute(masked.inputs[1], ir::duplicate(graph, normalization_of(batch_norm)));
  return fusion;
}

}  // namespace oarlock::passes

// A depthwise convolution copies each row that it reads, so it can apply a ReLU on the way, and the
// ReLU's result is never stored.
//
// After a batch norm, either side could take the ReLU. Sweeps over tensors of that size, from the
// batch norm's input onward and back, without gathering the statistics:
//
//                                     forward   backward   stored
//   the batch norm takes it              3         7         2
//   the convolution takes it             3         8         2
//   it takes scale and shift as well     1         7         1
//
// So this pass comes first and does the last: only the statistics stay with the batch norm.
#include <algorithm>

#include "ir/duplicate.h"
#include "ops/activation.h"
#include "ops/conv.h"
#include "ops/conv_unit.h"
#include "ops/norm.h"
#include "passes/fusion/batch_norm_units.h"

namespace oarlock::passes {
namespace {

using ir::Graph;
using ir::kNone;
using ir::Node;
using ir::NodeId;
using ir::ValueId;

bool is_depthwise(const Graph& graph, const Node& node, const ir::OpDef& op) {
  if (!node.is(op)) return false;
  const std::int64_t groups = node.attrs.integer("groups");
  const ValueId other_side = node.is(ops::kConvGradWeight) ? node.inputs[1] : node.output();
  return groups > 1 && graph.type(node.inputs[0]).shape[1] == groups &&
         graph.type(other_side).shape[1] == groups;
}

/// One clip, and its readers.
class Site {
 public:
  Site(const Context& pass, const ir::Readers& readers, NodeId clip)
      : pass_(pass), graph_(pass.graph), readers_(readers), id_(clip), clip_(graph_.nodes[clip]) {
    for (const NodeId id : readers.of(clip_.output())) {
      if (convolves_it(id, ops::kConv) && conv_ == kNone) {
        conv_ = id;
      } else if (convolves_it(id, ops::kConvGradWeight)) {
        weight_gradients_.push_back(id);
      } else if (is_gradient_of_clip(graph_, graph_.nodes[id], clip_)) {
        clip_gradients_.push_back(id);
      } else {
        has_other_reader_ = true;
      }
    }
  }

  void fuse() const {
    if (conv_ == kNone) return;
    if (has_other_reader_) {
      pass_.decline("the activation is fetched or has a second reader");
    } else if (!fuse_with_batch_norm()) {
      fuse_alone();
    }
  }

 private:
  bool convolves_it(NodeId id, const ir::OpDef& op) const {
    const Node& node = graph_.nodes[id];
    return is_depthwise(graph_, node, op) && node.inputs[0] == clip_.output() &&
           node.inputs[1] != clip_.output();
  }

  TreeFusion fusion_of(std::vector<NodeId> members, NodeId root) const {
    return {graph_, ops::kFusedDepthwise, std::move(members), root, graph_.nodes[root].outputs};
  }

  // The convolution first. Each weight gradient gets a clip of its own.
  std::vector<TreeFusion> clipping_readers() const {
    std::vector<TreeFusion> fusions = {fusion_of({id_, conv_}, conv_)};
    for (const NodeId id : weight_gradients_)
      fusions.emplace_back(fusion_of({id}, id))
          .compute(clip_.output(), ir::duplicate(graph_, clip_));
    return fusions;
  }

  bool apply_all_or_none(const std::vector<TreeFusion>& fusions) const {
    const bool possible = std::ranges::all_of(
        fusions, [&](const TreeFusion& fusion) { return fusion.is_possible(pass_, readers_); });
    if (!possible) return false;
    for (const TreeFusion& fusion : fusions) fusion.apply(pass_);
    return true;
  }

  bool fuse_with_batch_norm() const {
    const ValueId input = clip_.inputs[0];
    const NodeId norm_id = graph_.values[input].producer;
    Node& norm = graph_.nodes[norm_id];
    if (!norm.is(ops::kBatchNorm) || readers_.only(input) != id_) return false;
    std::vector<TreeFusion> fusions = clipping_readers();
    const Node normalization = normalization_of(norm);
    fusions.front().compute(input, normalization);
    for (std::size_t i = 1; i < fusions.size(); ++i)
      fusions[i].compute(input, ir::duplicate(graph_, normalization));
    for (const NodeId id : clip_gradients_) {
      const std::optional<TreeFusion> fusion = recomputing_gradient(graph_, readers_, norm, id);
      if (!fusion) {
        pass_.decline("the batch norm stays apart: the gradient of its result has another reader");
        return false;
      }
      fusions.push_back(*fusion);
    }
    if (!apply_all_or_none(fusions)) return false;
    // The convolution's body now defines the batch norm's result.
    norm.outputs[0] = graph_.add_value(graph_.type(input), graph_.values[input].name + ".unused");
    graph_.values[norm.output()].producer = norm_id;
    graph_.values[input].producer = kNone;
    return true;
  }

  void fuse_alone() const {
    if (!apply_all_or_none(clipping_readers())) return;
    for (const NodeId id : clip_gradients_) {
      Node& masked = graph_.nodes[id];
      masked.inputs[1] = clip_.inputs[0];
      const NodeId source = graph_.values[masked.inputs[0]].producer;
      if (!is_depthwise(graph_, graph_.nodes[source], ops::kConvGradInput)) continue;
      if (readers_.only(masked.inputs[0]) == id) {
        apply_all_or_none({fusion_of({source, id}, id)});
      } else {
        pass_.decline("the activation's gradient is fetched or has a second reader");
      }
    }
  }

  const Context& pass_;
  Graph& graph_;
  const ir::Readers& readers_;
  NodeId id_;
  Node clip_;
  NodeId conv_ = kNone;
  std::vector<NodeId> weight_gradients_;
  std::vector<NodeId> clip_gradients_;
  bool has_other_reader_ = false;
};

}  // namespace

void fuse_relu_depthwise_conv(const Context& pass) {
  const ir::Readers readers(pass.graph);
  for (NodeId id = 0; id < pass.graph.node_count(); ++id) {
    if (pass.graph.nodes[id].is(ops::kClip)) Site(pass, readers, id).fuse();
  }
}

}  // namespace oarlock::passes

#include "nn/matrix_uses.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/builder.h"
#include "ir/graph.h"
#include "ir/slot.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/movement.h"

namespace oarlock::nn {
namespace {

using ir::Access;

/// While it lives, each further place of a tied weight holds a stand-in of another name. The graph
/// then tells a tied head from its embedding.
class TiesApart {
 public:
  explicit TiesApart(const std::vector<WeightPlace>& places) {
    std::set<std::string> seen;
    for (const WeightPlace& place : places) {
      const Parameter weight = place.weight();
      if (seen.insert(weight.name()).second) continue;
      const auto stand_in = std::make_shared<ir::Slot>(*Access::slot(weight));
      stand_in->name += "@" + place.name;
      originals_.emplace_back(place, weight);
      place.owner.add_parameter(place.member, Access::parameter(stand_in));
    }
  }
  ~TiesApart() {
    for (const auto& [place, weight] : originals_) place.owner.add_parameter(place.member, weight);
  }
  TiesApart(const TiesApart&) = delete;
  TiesApart& operator=(const TiesApart&) = delete;

 private:
  std::vector<std::pair<WeightPlace, Parameter>> originals_;
};

Variables traced(const Layer& network, const std::vector<InputSpec>& inputs) {
  const ProgramGuard guard(Program(), Program{});
  Variables feeds;
  for (const InputSpec& input : inputs)
    feeds.push_back(data(fmt::format("input_{}", feeds.size()), input.shape, input.dtype));
  return network.call(feeds);
}

/// From the last to the first.
std::vector<const ir::Node*> nodes_behind(const ir::Graph& graph, const Variables& outputs) {
  std::vector<bool> needed(graph.values.size());
  for (const Variable& output : outputs) needed[Access::id(output)] = true;
  std::vector<const ir::Node*> nodes;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ir::ValueId id) { return needed[id]; })) continue;
    for (const ir::ValueId id : node->inputs) needed[id] = true;
    nodes.push_back(&*node);
  }
  return nodes;
}

bool is_bypassed(const ir::Graph& graph, const ir::Node& product, const Variable& output) {
  std::vector<bool> reached(graph.values.size());
  for (const ir::Node& node : graph.nodes) {
    const bool is_reached =
        node.is(ir::kInput) ||
        std::ranges::any_of(node.inputs, [&](ir::ValueId id) { return reached[id]; });
    for (const ir::ValueId id : node.outputs) reached[id] = is_reached && &node != &product;
  }
  return reached[Access::id(output)];
}

void note_use(MatrixUse& use, const ir::Node& reader, std::size_t operand, bool is_transposed) {
  const auto note = [&](std::optional<std::int64_t>& known, std::int64_t seen_axis) {
    const std::int64_t axis = is_transposed ? 1 - seen_axis : seen_axis;
    if (known.value_or(axis) != axis) use.has_other_use = true;
    known = axis;
  };
  if (reader.is(ops::kMatmul)) {
    note(use.summed_axis, operand == 0 ? 1 : 0);
  } else if (reader.is(ops::kGather)) {
    note(use.indexed_axis, reader.attrs.integer("axis"));
  } else {
    use.has_other_use = true;
  }
}

}  // namespace

std::vector<WeightPlace> weight_places(const Layer& network) {
  std::vector<WeightPlace> places;
  const auto add = [&](const Layer& owner, const std::string& prefix) {
    for (const auto& entry : owner.named_parameters(false))
      places.push_back({owner, entry.first, prefix + entry.first});
  };
  add(network, "");
  for (const auto& [path, layer] : network.named_sublayers()) add(*layer, path + ".");
  return places;
}

std::vector<MatrixUse> matrix_uses(const Layer& network, const std::vector<InputSpec>& inputs) {
  std::vector<WeightPlace> places = weight_places(network);
  std::erase_if(places,
                [](const WeightPlace& place) { return place.weight().shape().size() != 2; });
  const TiesApart apart(places);
  std::vector<MatrixUse> uses;
  std::map<std::string, std::size_t> by_slot;
  for (const WeightPlace& place : places) {
    by_slot[place.weight().name()] = uses.size();
    uses.push_back({place});
  }

  const Variables outputs = traced(network, inputs);
  const ir::Graph& graph = Access::graph(outputs.at(0));
  bool has_seen_product = false;
  for (const ir::Node* node : nodes_behind(graph, outputs)) {
    for (std::size_t i = 0; i < node->inputs.size() && !node->is(ops::kTranspose); ++i) {
      const auto [source, is_transposed] = ops::behind_transposes(graph, node->inputs[i]);
      if (!source->is(ir::kRead) || !by_slot.contains(source->slot->name)) continue;
      MatrixUse& use = uses[by_slot.at(source->slot->name)];
      note_use(use, *node, i, is_transposed);
      if (node->is(ops::kMatmul) && !std::exchange(has_seen_product, true))
        use.is_head = !is_bypassed(graph, *node, outputs.front());
    }
  }
  std::erase_if(uses, [](const MatrixUse& use) {
    return !use.summed_axis && !use.indexed_axis && !use.has_other_use;
  });
  return uses;
}

}  // namespace oarlock::nn

#include "runtime/sizes.h"

#include "base/error.h"
#include "base/ints.h"
#include "ir/builder.h"

namespace oarlock::runtime {
namespace {

[[noreturn]] void refuse_shape(const FeedSpec& feed, const Ints& given, const std::string& detail) {
  refuse_feed(feed, fmt::format("its shape is {}, but it was declared as {}{}", to_string(given),
                                to_string(feed.type.shape), detail));
}

// Empty if the requirement holds, or concerns a feed that was not given.
std::string violation(const ir::Requirement& requirement, const Sizes& sizes) {
  const Dim left = sizes.bind(requirement.left);
  const Dim right = sizes.bind(requirement.right);
  if (!left.is_known() || !right.is_known()) return "";
  const auto show = [](const Dim& size, const Dim& bound) {
    return size.is_known() ? to_string(size)
                           : fmt::format("{} ({})", to_string(bound), to_string(size));
  };
  if (requirement.relation == ir::Requirement::Relation::at_least) {
    if (left.value() >= right.value()) return "";
    return fmt::format("{} must be at least {}, but is {}", requirement.what,
                       show(requirement.right, right), show(requirement.left, left));
  }
  if (left == right) return "";
  return fmt::format("{} differ: {} and {}", requirement.what, show(requirement.left, left),
                     show(requirement.right, right));
}

}  // namespace

Sizes::Sizes(const std::vector<FeedSpec>& feeds, const FeedShapes& shapes) {
  for (std::size_t i = 0; i < feeds.size(); ++i) {
    if (shapes[i] == nullptr) continue;
    const Shape& declared = feeds[i].type.shape;
    if (shapes[i]->size() != declared.size()) refuse_shape(feeds[i], *shapes[i], "");
    element_count(*shapes[i]);
    for (std::size_t axis = 0; axis < declared.size(); ++axis) {
      const std::string symbol = declared[axis].symbol_name();
      if (!symbol.empty()) values_.emplace(symbol, (*shapes[i])[axis]);
    }
  }
  for (std::size_t i = 0; i < feeds.size(); ++i) {
    if (shapes[i] == nullptr) continue;
    const Shape expected = bind(feeds[i].type.shape);
    if (expected == ir::to_shape(*shapes[i])) continue;
    refuse_shape(
        feeds[i], *shapes[i],
        ir::is_known(feeds[i].type.shape) ? "" : ", which these feeds make " + to_string(expected));
  }
}

Dim Sizes::bind(const Dim& size) const {
  if (size.is_known()) return size;
  return size.substitute([&](const std::string& name) {
    const auto value = values_.find(name);
    return value == values_.end() ? Dim::symbol(name) : Dim(value->second);
  });
}

Shape Sizes::bind(const Shape& shape) const {
  Shape result;
  result.reserve(shape.size());
  for (const Dim& size : shape) result.push_back(bind(size));
  return result;
}

ir::Node Sizes::bind(const ir::Node& node) const {
  ir::Node result = node;
  const auto bind_attrs = [&](ir::Node& target) {
    target.attrs = target.attrs.map_dims([&](const Dim& size) { return bind(size); });
  };
  bind_attrs(result);
  for (ir::Node& inner : result.body) bind_attrs(inner);
  return result;
}

Assumptions::Assumptions(const ir::Graph& graph) {
  for (const ir::Node& node : graph.nodes) add(graph, node);
}

void Assumptions::add(const ir::Graph& graph, const ir::Node& node) {
  for (const ir::Node& inner : node.body) add(graph, inner);
  if (node.requirements.empty()) return;
  ops_.push_back({node.op->name, graph.types(node.inputs), node.where, node.requirements});
}

void Assumptions::check(const Sizes& sizes) const {
  for (const OfOp& op : ops_) {
    for (const ir::Requirement& requirement : op.requirements) {
      const std::string problem = violation(requirement, sizes);
      if (problem.empty()) continue;
      ir::Types operands = op.operands;
      for (ir::Type& type : operands) type.shape = sizes.bind(type.shape);
      throw Error(ir::complaint(op.op, operands, "with these feeds, " + problem, op.where));
    }
  }
}

}  // namespace oarlock::runtime

#include "optim/batch_size.h"

#include <algorithm>

#include "ir/op.h"

namespace oarlock::optimizer {
namespace {

void add_symbols(const Dim& size, std::set<std::string>& symbols) {
  size.substitute(
      [&](const std::string& name) { return Dim::symbol(*symbols.insert(name).first); });
}

}  // namespace

BatchSize::BatchSize(const ir::Graph& graph, const std::vector<const ir::Node*>& nodes) {
  std::set<std::string> inner;
  std::vector<Shape> feeds;
  for (const ir::Node* node : nodes) {
    for (const ir::Requirement& requirement : node->requirements) {
      if (requirement.relation == ir::Requirement::Relation::equal)
        equal_sizes_.emplace_back(requirement.left, requirement.right);
    }
    if (!node->is(ir::kInput) || graph.type(node->output()).rank() == 0) continue;
    const Shape& shape = graph.type(node->output()).shape;
    feeds.push_back(shape);
    leading_.push_back(shape.front());
    add_symbols(shape.front(), symbols_);
    for (std::size_t axis = 1; axis < shape.size(); ++axis) add_symbols(shape[axis], inner);
  }
  // A mask [T, T] beside tokens [B, T] does not make T a batch size.
  if (!std::ranges::includes(inner, symbols_))
    std::erase_if(symbols_, [&](const std::string& name) { return inner.contains(name); });

  if (is_free()) {
    size_ = *std::ranges::find_if(leading_, [&](const Dim& size) { return affects(size); });
  } else if (!leading_.empty()) {
    // A fixed batch size is the one that most feeds start with. In a tie, a square feed is likelier
    // to be a mask.
    size_ = std::ranges::max(feeds, {}, [&](const Shape& shape) {
              return std::pair(std::ranges::count(leading_, shape[0]),
                               shape.size() != 2 || shape[0] != shape[1]);
            }).front();
  }
}

bool BatchSize::divides(const Dim& size) const {
  if (is_free()) return affects(size) && for_twice_the_batch(size) == size * 2;
  return !size.is_known() || size.value() % std::max<std::int64_t>(size_.value(), 1) == 0;
}

bool BatchSize::leads_a_feed(const Dim& size) const {
  return std::ranges::count(leading_, size) > 0;
}

bool BatchSize::are_equal(const Dim& first, const Dim& second) const {
  std::vector<Dim> same = {first};
  for (std::size_t i = 0; i < same.size(); ++i) {
    for (const auto& [left, right] : equal_sizes_) {
      if (left != same[i] && right != same[i]) continue;
      const Dim& other = left == same[i] ? right : left;
      if (std::ranges::count(same, other) == 0) same.push_back(other);
    }
  }
  return std::ranges::count(same, second) > 0;
}

Dim BatchSize::canonical(const Dim& size) const {
  if (size.is_known()) return size;
  return size.substitute(
      [&](const std::string& name) { return Dim(symbols_.contains(name) ? "batch" : "length"); });
}

Shape BatchSize::canonical(Shape shape) const {
  for (Dim& size : shape) size = canonical(size);
  return shape;
}

Dim BatchSize::for_twice_the_batch(const Dim& size) const {
  if (size.is_known()) return size;
  return size.substitute([&](const std::string& name) {
    return Dim::symbol(name) * (symbols_.contains(name) ? 2 : 1);
  });
}

}  // namespace oarlock::optimizer

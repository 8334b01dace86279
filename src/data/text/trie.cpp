#include "data/text/trie.h"

#include <algorithm>
#include <numeric>
#include <span>

namespace oarlock::io::tokenization {

Trie::Trie(const std::vector<std::string_view>& keys) : labels_(1, '\0') {
  std::vector<std::uint32_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::uint32_t index) { return keys[index]; });

  // Each node of a level is the run of sorted keys that share their first `depth` bytes.
  using Run = std::span<const std::uint32_t>;
  std::vector<Run> level = {order};
  for (std::size_t depth = 0; !level.empty(); ++depth) {
    std::vector<Run> children;
    for (const Run run : level) {
      first_children_.push_back(static_cast<Node>(labels_.size()));
      key_indices_.push_back(kNone);
      auto next = run.begin();
      while (next != run.end() && keys[*next].size() == depth) key_indices_.back() = *next++;
      while (next != run.end()) {
        const auto first = next;
        labels_ += keys[*first][depth];
        while (next != run.end() && keys[*next][depth] == labels_.back()) ++next;
        children.emplace_back(first, next);
      }
    }
    level = std::move(children);
  }
  first_children_.push_back(static_cast<Node>(labels_.size()));
}

std::optional<Trie::Node> Trie::descend(std::string_view prefix) const {
  Node node = kRoot;
  for (const char byte : prefix) {
    node = child(node, byte);
    if (node == kNone) return std::nullopt;
  }
  return node;
}

std::optional<std::uint32_t> Trie::find(std::string_view key) const {
  const std::optional<Node> node = descend(key);
  if (!node || key_indices_[*node] == kNone) return std::nullopt;
  return key_indices_[*node];
}

}  // namespace oarlock::io::tokenization

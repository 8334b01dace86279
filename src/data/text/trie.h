#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace oarlock::io::tokenization {

/// Finds the keys that a text starts with. The nodes lie in breadth-first order, so the children of
/// each are neighbours, and one scan of their bytes finds a child.
class Trie {
 public:
  using Node = std::uint32_t;
  static constexpr Node kRoot = 0;

  struct Match {
    /// The key's position in the list that the trie was made of. Of equal keys, the last one's.
    std::uint32_t index;
    std::size_t size;
  };

  explicit Trie(const std::vector<std::string_view>& keys = {});

  /// The node below which lie the keys that start with `prefix`.
  std::optional<Node> descend(std::string_view prefix) const;
  std::optional<std::uint32_t> find(std::string_view key) const;

  /// Calls `visit` for each key that `text` starts with, from the shortest on. An empty key is
  /// none.
  template <class Visit>
  void for_each_prefix(std::string_view text, const Visit& visit, Node node = kRoot) const {
    for (std::size_t size = 1; size <= text.size(); ++size) {
      node = child(node, text[size - 1]);
      if (node == kNone) return;
      if (key_indices_[node] != kNone) visit(Match{key_indices_[node], size});
    }
  }

  std::optional<Match> longest_prefix(std::string_view text, Node node = kRoot) const {
    std::optional<Match> longest;
    for_each_prefix(text, [&](Match match) { longest = match; }, node);
    return longest;
  }

 private:
  static constexpr std::uint32_t kNone = UINT32_MAX;

  Node child(Node node, char byte) const {
    const std::string_view up_to_last_child(labels_.data(), first_children_[node + 1]);
    const std::size_t found = up_to_last_child.find(byte, first_children_[node]);
    return found == std::string_view::npos ? kNone : static_cast<Node>(found);
  }

  /// For each node, the byte that leads to it.
  std::string labels_;
  /// With one more entry at the end, since a node's children end where the next node's begin.
  std::vector<Node> first_children_;
  std::vector<std::uint32_t> key_indices_;
};

}  // namespace oarlock::io::tokenization

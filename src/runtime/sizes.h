#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "runtime/feeds.h"

namespace oarlock::runtime {

/// The values of the symbols, for one set of feeds.
class Sizes {
 public:
  /// Refuses shapes that do not fit their declarations.
  Sizes(const std::vector<FeedSpec>& feeds, const FeedShapes& shapes);

  /// For a symbol that no feed gives.
  void define(const std::string& symbol, std::int64_t value) { values_[symbol] = value; }

  /// Still symbolic if it depends on a feed that was not given.
  Dim bind(const Dim& size) const;
  Shape bind(const Shape& shape) const;
  /// With every size in its attributes, and in those of its body, a number.
  ir::Node bind(const ir::Node& node) const;

 private:
  std::map<std::string, std::int64_t> values_;
};

/// What a program's ops assumed of its symbolic sizes.
class Assumptions {
 public:
  /// Takes them from every op, also from those that will be pruned: a gradient is derived for its
  /// forward op's shapes, yet may not depend on that op's result.
  explicit Assumptions(const ir::Graph& graph);

  /// Refuses sizes that break one, naming the op, its operands and the user's line.
  void check(const Sizes& sizes) const;

 private:
  void add(const ir::Graph& graph, const ir::Node& node);

  struct OfOp {
    std::string_view op;
    ir::Types operands;
    ir::Location where;
    std::vector<ir::Requirement> requirements;
  };
  std::vector<OfOp> ops_;
};

}  // namespace oarlock::runtime

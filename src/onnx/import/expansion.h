#pragma once

#include <map>
#include <string>
#include <vector>

#include "onnx/import/graph.h"
#include "onnx/import/op.h"

/// An op of another domain that stands for a few of ONNX's own is written out as those when the
/// file is read. Everything that looks for weights, heads or values to cut at then sees ordinary
/// layers, and coefficients that were attributes become initializers.
namespace oarlock::onnx {

using Attributes = std::map<std::string, Attribute>;

/// The nodes that replace one node. They keep its name.
class Expansion {
 public:
  /// `taken` has the names that are in use, and gains the new ones.
  Expansion(const Node& node, NameSet& taken) : op(node, kNoMode, {}), taken_(taken) {}

  bool has(std::size_t i) const { return !optional(i).empty(); }
  /// The name of an input, or "" if it is left out.
  std::string optional(std::size_t i) const;
  std::string input(std::size_t i) const;
  /// The node's name for an output, or a new name if the node does not want it.
  std::string output(std::size_t i);
  std::string new_name(const std::string& label);
  /// Those of the named attributes that the node has.
  Attributes attributes(std::initializer_list<const char*> names) const;

  /// Adds a node, and returns the new name of its only output.
  std::string add(const std::string& type, Names inputs, Attributes given = {});
  /// Adds a node that computes the output `i`, and returns that output's name.
  std::string give(std::size_t i, const std::string& type, Names inputs, Attributes given = {});
  std::string constant(const Tensor& value);
  std::string integer(std::int64_t value) { return constant(Tensor({}, Ints{value})); }
  /// Adds an initializer that is named after the node, as a module's parameter would be.
  std::string initializer(const std::string& label, const Tensor& value);

  /// For the attributes. It has no input values.
  const Op op;
  Graph graph;
  /// As in `File`.
  std::map<std::string, std::string> foreign_types;

 private:
  static constexpr Mode kNoMode{};
  NameSet& taken_;
};

/// Expands every node whose rule says how, also in subgraphs. A node in a form that is not
/// supported stays as it is, because it may lie beyond a cut.
void expand_nodes(File& file);

}  // namespace oarlock::onnx

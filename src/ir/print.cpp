#include <fmt/core.h>

#include <array>

#include "base/ints.h"
#include "base/joined.h"
#include "base/printable.h"
#include "base/text.h"
#include "ir/op.h"
#include "ir/slot.h"
#include "ir/text.h"

namespace oarlock::ir {
namespace {

constexpr std::int64_t kMostPrintedElements = 64;

std::string show_value(const Dim& dim) { return to_string(dim); }
std::string show_value(const Shape& shape) { return to_string(shape); }
std::string show_value(const std::string& text) { return in_quotes(text); }

std::string show_value(double number) {
  const std::string text = fmt::format("{}", number);
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

std::string show_value(const Tensor& tensor) {
  const auto element = [&](std::int64_t i) { return fmt::format("{}", tensor.at(i)); };
  return fmt::format(
      "<{}{}: {}>", to_string(tensor.dtype()), to_string(tensor.shape()),
      tensor.size() > kMostPrintedElements ? "..." : joined(iota(tensor.size()), element));
}

std::string show_attr(const Attr& attr) {
  return attr.key + "=" +
         std::visit([](const auto& value) { return show_value(value); }, attr.value);
}

const char* kind_of(const Slot& slot) {
  if (slot.kind == Slot::Kind::weight) return slot.attr.trainable ? "weight" : "frozen";
  return slot.kind == Slot::Kind::state ? "state" : "run_counter";
}

std::string dot_line(const std::string& text) {
  // Graphviz refuses a line of 16 KiB.
  constexpr std::size_t kLongest = 1000;
  return "\n" + printable(text.substr(0, kLongest)) + (text.size() > kLongest ? "..." : "");
}

std::string dot_label(const Graph& graph, const Node& node) {
  std::string label(node.op->name);
  if (!node.body.empty()) {
    label +=
        dot_line(joined(node.body, [](const Node& inner) { return std::string(inner.op->name); }));
  }
  if (node.is(kWrite)) label += dot_line(node.slot->name);
  for (const ValueId output : node.outputs) {
    label += dot_line(graph.values[output].name + ": " + describe(graph.type(output)));
  }
  // Graphviz reads entities such as &lt; in a label.
  std::string escaped;
  for (const char c : label) escaped += c == '&' ? std::string("&amp;") : std::string(1, c);
  return in_quotes(escaped);
}

}  // namespace

std::string print(const Graph& graph, const Node& node) {
  const auto name = [&](ValueId id) { return "%" + as_word(graph.values[id].name); };
  const auto type = [&](ValueId id) { return describe(graph.type(id)); };
  std::string text = node.outputs.empty() ? "" : joined(node.outputs, name) + " = ";
  text += node.op->name;
  if (node.slot) text += fmt::format(" @{} {}", as_word(node.slot->name), kind_of(*node.slot));
  text += "(" + joined(node.inputs, name) + ")";
  if (!node.attrs.all().empty()) text += " {" + joined(node.attrs.all(), show_attr) + "}";
  if (!node.outputs.empty()) text += " : " + joined(node.outputs, type);
  if (node.role != Role::forward) text += fmt::format(" {}", to_string(node.role));
  if (node.body.empty()) return text;
  text += " begin\n";
  for (const Node& inner : node.body) text += "  " + print(graph, inner) + "\n";
  return text + "end";
}

std::string print(const Graph& graph) {
  const std::lock_guard lock(graph.mutex);
  std::string text;
  for (const Node& node : graph.nodes) text += print(graph, node) + "\n";
  return text;
}

std::string to_dot(const Graph& graph) {
  constexpr std::array kRoleColours = {"lightblue", "lightsalmon", "palegreen", "lightgrey"};
  std::string text = "digraph program {\n  node [shape=box, style=filled, fontsize=10];\n";
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph.nodes[id];
    text += fmt::format("  n{} [label={}, fillcolor={}];\n", id, dot_label(graph, node),
                        kRoleColours.at(static_cast<std::size_t>(node.role)));
    for (const ValueId input : node.inputs) {
      text += fmt::format("  n{} -> n{};\n", graph.values[input].producer, id);
    }
  }
  return text + "}\n";
}

}  // namespace oarlock::ir

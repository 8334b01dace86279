#include "onnx/export/graph_writer.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "ir/dim_operation.h"
#include "ir/type.h"
#include "onnx/element_types.h"

namespace oarlock::onnx {
namespace {

ValueInfo value_info(const std::string& name, DType dtype, const Shape& shape) {
  std::vector<Size> sizes;
  for (const Dim& dim : shape) {
    if (dim.is_known()) {
      sizes.emplace_back(dim.value());
    } else {
      sizes.emplace_back(dim.symbol_name().empty() ? to_string(dim) : dim.symbol_name());
    }
  }
  return {name, dtype, sizes};
}

}  // namespace

std::string GraphWriter::claim(const std::string& wanted) {
  std::string name = wanted;
  while (!taken_.insert(name).second) name = fmt::format("{}.{}", wanted, ++next_numbers_[wanted]);
  return name;
}

void GraphWriter::add_input(const std::string& name, DType dtype, const Shape& shape) {
  if (claim(name) != name) fail("two inputs are called '{}'", name);
  graph_.inputs.push_back(value_info(name, dtype, shape));
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis)
    symbols_.try_emplace(shape[axis].symbol_name(), Axis{name, axis});
}

void GraphWriter::add_output(const std::string& name, const std::string& value, DType dtype,
                             const Shape& shape) {
  if (value != name) graph_.nodes.push_back({"Identity", {value}, {name}, {}, name});
  graph_.outputs.push_back(value_info(name, dtype, shape));
}

void GraphWriter::add_initializer(const std::string& name, const Tensor& value) {
  graph_.initializers.push_back({name, value});
}

std::string GraphWriter::add(const std::string& op, const Names& inputs, Attributes attributes) {
  return renamable_ = add_many(op, inputs, 1, std::move(attributes)).front();
}

Names GraphWriter::add_many(const std::string& op, const Names& inputs, std::size_t outputs,
                            Attributes attributes) {
  Names results;
  while (results.size() < outputs) results.push_back(claim(stem_ + "/" + op));
  graph_.nodes.push_back({op, inputs, results, std::move(attributes), results.front()});
  renamable_.clear();
  return results;
}

std::string GraphWriter::label(const std::string& value, const std::string& name) {
  if (value != renamable_) return value;
  renamable_.clear();
  return graph_.nodes.back().name = graph_.nodes.back().outputs.front() = name;
}

std::string GraphWriter::constant(const Tensor& value) {
  return add("Constant", {}, {{"value", value}});
}

std::string GraphWriter::number(double value, DType dtype) {
  return constant(Tensor::full({}, value, dtype));
}

std::string GraphWriter::integers(const Ints& values) { return sizes(ir::to_shape(values)); }

std::string GraphWriter::sizes(const Shape& shape) {
  std::string& name = written_[to_string(shape)];
  if (!name.empty()) return name;
  if (ir::is_known(shape)) {
    name = constant(Tensor({std::ssize(shape)}, ir::to_ints(shape)));
  } else if (shape.size() == 1) {
    name = add("Unsqueeze", {size(shape.front()), integers({0})});
  } else {
    Names parts;
    for (const Dim& dim : shape) parts.push_back(sizes({dim}));
    name = add("Concat", parts, {{"axis", std::int64_t{0}}});
  }
  renamable_.clear();
  return name;
}

std::string GraphWriter::size(const Dim& dim) {
  std::string& name = written_[to_string(dim)];
  if (name.empty()) name = compute_size(dim);
  renamable_.clear();
  return name;
}

std::string GraphWriter::compute_size(const Dim& dim) {
  if (dim.is_known()) return constant(Tensor({}, Ints{dim.value()}));
  if (const std::string symbol = dim.symbol_name(); !symbol.empty()) {
    const auto axis = symbols_.find(symbol);
    if (axis == symbols_.end()) fail("no input of the exported model has the size '{}'", symbol);
    return add("Gather", {add("Shape", {axis->second.input}), size(axis->second.position)});
  }
  const auto [kind, left, right] = last_operation(dim);
  const Names operands = {size(left), size(right)};
  switch (kind) {
    case DimOperation::Kind::sum:
      return add("Add", operands);
    case DimOperation::Kind::product:
      return add("Mul", operands);
    case DimOperation::Kind::min:
      return add("Min", operands);
    case DimOperation::Kind::max:
      return add("Max", operands);
    case DimOperation::Kind::quotient:
      return never_negative(left) && never_negative(right) ? add("Div", operands)
                                                           : floor_divide(operands[0], operands[1]);
  }
  throw_internal("unknown operation on sizes");
}

std::string GraphWriter::cast(const std::string& value, DType to) {
  return add("Cast", {value}, {{"to", element_type(to)}});
}

std::string GraphWriter::floor_divide(const std::string& a, const std::string& b) {
  return add("Div", {add("Sub", {a, add("Mod", {a, b})}), b});
}

Graph GraphWriter::finish() {
  std::set<std::string> needed;
  for (const ValueInfo& output : graph_.outputs) needed.insert(output.name);
  const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
  for (const Node& node : std::views::reverse(graph_.nodes)) {
    if (std::ranges::any_of(node.outputs, is_needed))
      needed.insert(node.inputs.begin(), node.inputs.end());
  }
  std::erase_if(graph_.nodes,
                [&](const Node& node) { return std::ranges::none_of(node.outputs, is_needed); });
  std::erase_if(graph_.initializers, [&](const Stored& stored) { return !is_needed(stored.name); });
  return std::move(graph_);
}

}  // namespace oarlock::onnx

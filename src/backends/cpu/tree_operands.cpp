#include "backends/cpu/tree_operands.h"

#include <algorithm>

#include "base/error.h"
#include "ops/fused.h"

namespace oarlock::cpu {

TreeOperands::TreeOperands(KernelRequest& request)
    : request_(request), nodes_(ops::ops_of(request.node)) {}

const ir::Node* TreeOperands::source(const ir::Node& reader, std::size_t operand) const {
  const auto found = std::ranges::find(nodes_, reader.inputs[operand], &ir::Node::output);
  return found == nodes_.end() ? nullptr : &*found;
}

// By counting, because one value can be two leaves that need two layouts.
int TreeOperands::input(const ir::Node& reader, std::size_t operand) const {
  int position = 0;
  for (const ir::Node* node = nodes_.data(); node <= &reader; ++node) {
    for (std::size_t i = 0; i < (node == &reader ? operand : node->inputs.size()); ++i) {
      if (source(*node, i) == nullptr) ++position;
    }
  }
  ensure(position < std::ssize(request_.inputs) &&
             request_.node.inputs[position] == reader.inputs[operand],
         "a fused node's inputs are not the leaves of its body");
  return position;
}

int TreeOperands::row_major(const ir::Node& reader, std::size_t operand) const {
  const int position = input(reader, operand);
  request_.inputs[position].set_row_major();
  return position;
}

int TreeOperands::channels_last(const ir::Node& reader, std::size_t operand) const {
  const int position = input(reader, operand);
  request_.inputs[position].set_channels_last();
  return position;
}

std::optional<int> TreeOperands::find_output(const ir::Node& node, std::size_t result) const {
  const ir::ValueIds& outputs = request_.node.outputs;
  const auto found = std::ranges::find(outputs, node.outputs[result]);
  if (found == outputs.end()) return std::nullopt;
  return static_cast<int>(found - outputs.begin());
}

int TreeOperands::output(const ir::Node& node, std::size_t result) const {
  const int position = find_output(node, result).value_or(-1);
  ensure(position >= 0, "a fused node hides a result that its kernel writes");
  return position;
}

}  // namespace oarlock::cpu

#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "backends/kernel_args.h"

namespace oarlock::cpu {

/// Finds a kernel's arguments from the nodes in its body, for the fused ops whose inputs are the
/// leaves of a tree. A plain node counts as its own body.
class TreeOperands {
 public:
  explicit TreeOperands(KernelRequest& request);

  const ir::Node& root() const { return nodes_.back(); }
  /// The node that gives this operand of `reader`. Null for a leaf.
  const ir::Node* source(const ir::Node& reader, std::size_t operand) const;

  /// The position of a leaf among the kernel's inputs.
  int input(const ir::Node& reader, std::size_t operand) const;
  /// The same, and asks for that input in a layout.
  int row_major(const ir::Node& reader, std::size_t operand) const;
  int channels_last(const ir::Node& reader, std::size_t operand) const;

  /// The position of a result among the kernel's outputs, unless it is hidden.
  std::optional<int> find_output(const ir::Node& node, std::size_t result = 0) const;
  int output(const ir::Node& node, std::size_t result = 0) const;

  KernelRequest& request() const { return request_; }

 private:
  KernelRequest& request_;
  std::span<const ir::Node> nodes_;
};

}  // namespace oarlock::cpu

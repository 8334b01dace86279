#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"
#include "onnx/import/graph.h"

/// What both steps of freeing a batch size share. Each copies a program and changes it on the way.
namespace oarlock::onnx {

/// A program, and the values that it takes and gives.
struct Traced {
  Program program;
  Variables inputs;
  Variables outputs;

  const ir::Graph& graph() const { return ir::Access::graph(program); }
};

/// Visits the nodes that the outputs and the state depend on, apart from the inputs. What is built
/// meanwhile takes the node's location.
void for_each_needed(const Traced& source, const std::function<void(const ir::Node&)>& visit);

/// Adds the node to the current program with other operands.
Variables replay(const ir::Node& node, const Variables& inputs, const ir::Attrs& attrs);

/// The axis of the node's first result that goes with `axis` of an input, if the op treats the
/// positions along it alike and apart from each other. Reshapes are not covered.
std::optional<std::int64_t> carried_axis(const ir::Graph& graph, const ir::Node& node,
                                         std::size_t input, std::int64_t axis);
/// The reverse: the axis of an input that goes with this one of the first result.
std::optional<std::int64_t> source_axis(const ir::Graph& graph, const ir::Node& node,
                                        std::size_t input, std::int64_t result_axis);
/// The same axis in another of the node's results, if that has it.
std::optional<std::int64_t> axis_in_result(const ir::Graph& graph, const ir::Node& node,
                                           std::size_t result, std::int64_t axis);

/// Where a value holds its samples: along `axis`, whose positions count as [outer, sample, inner].
struct BatchPlace {
  std::int64_t axis = 0;
  Dim outer = 1;

  friend bool operator==(const BatchPlace&, const BatchPlace&) = default;
};

/// The program for one sample of a batch of `count`, and where each output had its samples.
std::pair<Traced, std::vector<std::optional<BatchPlace>>> for_one_sample(
    const Traced& source, std::int64_t count, const std::vector<bool>& batched);

}  // namespace oarlock::onnx

#pragma once

#include <optional>
#include <vector>

#include "ir/axis_rule.h"
#include "ir/graph.h"
#include "ir/sub_axis.h"
#include "onnx/import/graph.h"

/// A fixed batch size is freed in two steps, one_sample.cpp and free_batch.cpp. Each of them copies
/// a program node by node, with the tools here.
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

/// Whether each sample gets results of its own if the batch lies along this factor, which may be
/// null. Batch norm in training passes, because it is meant to see the whole batch.
bool keeps_samples_apart(const ir::Factor* factor);

/// The program for one sample of a batch of `count`, and where each output had its samples.
std::pair<Traced, std::vector<std::optional<ir::SubAxis>>> for_one_sample(
    const Traced& source, std::int64_t count, const std::vector<bool>& batched);

}  // namespace oarlock::onnx

#pragma once

#include <functional>

#include "onnx/import/weights/evidence.h"

/// Edits that give each of the module's parameters one initializer of its own.
namespace oarlock::onnx {

/// Some converters store every weight in a Constant node. Those become initializers.
void lift_constant_nodes(Graph& graph, Findings& findings);

/// PyTorch's newer exporter stores a class token once for each sample of a fixed batch, under the
/// name of the op that it folded, or none. The copies must stay one weight.
void unfold_expansions(Graph& graph, const NameSet& buffers, Findings& findings);

/// PyTorch's older exporter gives equal parameters their own names through Identity nodes.
void separate_identities(Graph& graph, Findings& findings);

/// Other exporters store equal values once. Layers that share all ones or all zeros are far more
/// often new than tied, so each reader for which `needs_own` holds gets a copy, `name#1` and so on.
/// Returns how many readers each such value had.
std::map<std::string, int> separate_merged(
    Graph& graph, const std::function<bool(const Node&, const std::string&)>& needs_own,
    Findings& findings);

}  // namespace oarlock::onnx

#pragma once

#include <cstdint>
#include <optional>

#include "passes/fusion/tree_fusion.h"

// The mechanism under the passes that fuse a batch norm with its neighbours. A unit is
//   [conv] -> batch_norm -> [add of a shortcut] -> [clip],
// and the shortcut is any value, or another [conv] -> batch_norm.
namespace oarlock::passes {

/// The part that a pass requires.
enum class UnitKind : std::uint8_t { convolution, residual, activation };

/// Fuses the units and then their gradients, and counts a rewrite for each fused node.
void fuse_units(const Context& pass, UnitKind kind);

/// A `normalize` that defines the batch norm's own result.
ir::Node normalization_of(const ir::Node& batch_norm);

/// Whether `node` is a clip_grad that takes its mask from the result of `clip`.
bool is_gradient_of_clip(const ir::Graph& graph, const ir::Node& node, const ir::Node& clip);

/// For the gradient of a clip that directly follows `batch_norm`: its fusion with the batch norm's
/// gradient, which reads neither's result. Nothing if another node reads the clip's gradient too.
std::optional<TreeFusion> recomputing_gradient(ir::Graph& graph, const ir::Readers& readers,
                                               const ir::Node& batch_norm, ir::NodeId clip_grad);

}  // namespace oarlock::passes

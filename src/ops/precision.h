#pragma once

#include "base/function_ref.h"
#include "ir/graph.h"

// What mixed precision and the passes that carry it out agree on.
namespace oarlock::ops {

// Flags of a cast, which its gradient inherits.

/// Mixed precision made it, so the compiler may leave the value in float32 instead.
inline constexpr const char* kAutomatic = "automatic";
/// It converts a weight, or a view of one.
inline constexpr const char* kOfWeight = "weight";
/// The converted weight is kept from run to run.
inline constexpr const char* kStored = "stored";

/// The dtype that a node had before the compiler made it float32.
inline constexpr const char* kPrecision = "precision";

/// Whether the node's outputs are other ways to address its only input.
bool is_plain_view(const ir::Node& node);

/// The value that `value` is a view of, through any number of views; or else itself.
ir::ValueId viewed_value(const ir::Graph& graph, ir::ValueId value);

/// Whether `value` is a weight as the run starts, or a view of one.
bool is_weight(const ir::Graph& graph, ir::ValueId value);

/// A new value with the shape of `value`, named after it.
ir::ValueId add_twin(ir::Graph& graph, ir::ValueId value, DType dtype);

/// A cast with the role and the line of `like`.
ir::Node cast_node(ir::ValueId input, ir::ValueId output, DType to, const ir::Node& like,
                   const ir::Attrs& flags = {});
/// Appends such a cast, and returns its result.
ir::ValueId append_cast(ir::Graph& graph, ir::ValueId value, DType to, const ir::Node& like,
                        const ir::Attrs& flags = {});

/// Appends the views that lead from `viewed_value(value)` to `value` again, on top of `base`.
ir::ValueId append_views(ir::Graph& graph, ir::ValueId value, ir::ValueId base, Role role);

/// Takes each node out in turn, for `append` to put back with casts around it. Unlike `normalize`,
/// this can place a cast straight after its producer.
void rebuild(ir::Graph& graph, FunctionRef<void(ir::Node, ir::NodeId)> append);

}  // namespace oarlock::ops

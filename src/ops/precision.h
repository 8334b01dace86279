#pragma once

#include <initializer_list>

#include "base/function_ref.h"
#include "ir/graph.h"
#include "ir/op.h"

// What mixed precision, the passes that carry it out, and the backends agree on.
namespace oarlock::ops {

/// weight_cast(x) {to, stored, merged}: mixed precision takes a weight to 16 bits and back with a
/// pair of these. Unlike a pair of casts, they round the weight's gradient only if that is float16,
/// whose overflow the loss scaler has to see. With `stored`, the 16-bit weight is kept from run to
/// run. With `merged`, the gradient is not rounded here, because the sum of several batches' will
/// be.
extern const ir::OpDef kWeightCast;

/// The dtype that the node's floating operands and results may be rounded to. Its sums are at least
/// float32 all the same. For a fused node, ask the nodes of its body.
DType precision_of(const ir::Node& node);
void set_precision(ir::Node& node, DType precision);

/// The flag of a matmul whose kernel may round its operands to scaled 16-bit integers.
inline constexpr const char* kMayUseInt16 = "int16";
/// The flag of a 16-bit op that puts memory before accuracy: whatever of its result is kept for
/// backward is narrowed.
inline constexpr const char* kNarrowsAll = "narrows_all";

/// Whether the node is a matmul, a convolution, an attention, or the gradient of one. A product
/// that has been given a precision takes any mix of float32 and 16-bit operands, and gives float32.
bool is_product(const ir::Node& node);
/// Whether the node is a product that has a 16-bit or a quantised operand.
bool has_narrow_operand(const ir::Graph& graph, const ir::Node& node);
/// For a product's shape rule: checks the dtypes of these operands, and returns the result's. It
/// gives quantised blocks the type of their matrix, so it comes before any look at the shapes.
DType product_dtype(ir::Inference& op, std::initializer_list<std::size_t> operands);
/// Gives the products among the nodes from `first` on the precision of the node that they replace.
void set_product_precisions(ir::Graph& graph, ir::NodeId first, DType precision);

/// Whether the node casts a 16-bit value to float32.
bool is_widening(const ir::Graph& graph, const ir::Node& node);

/// Whether the node's outputs are other ways to address its only input.
bool is_plain_view(const ir::Node& node);

/// The value that `value` is a view of, through any number of views; or else itself.
ir::ValueId viewed_value(const ir::Graph& graph, ir::ValueId value);

/// Whether `value` is a weight as the run starts, or a view of one.
bool is_weight(const ir::Graph& graph, ir::ValueId value);

/// A new value with the shape of `value`, named after it.
ir::ValueId add_twin(ir::Graph& graph, ir::ValueId value, DType dtype);

/// A cast with the role and the line of `like`.
ir::Node cast_node(ir::ValueId input, ir::ValueId output, DType to, const ir::Node& like);
/// Appends such a cast, and returns its result.
ir::ValueId append_cast(ir::Graph& graph, ir::ValueId value, DType to, const ir::Node& like);

/// Appends the views that lead from `viewed_value(value)` to `value` again, on top of `base`.
ir::ValueId append_views(ir::Graph& graph, ir::ValueId value, ir::ValueId base, Role role);

/// Takes each node out in turn, for `append` to put back with casts around it. Unlike `normalize`,
/// this can place a cast straight after its producer.
void rebuild(ir::Graph& graph, FunctionRef<void(ir::Node, ir::NodeId)> append);

}  // namespace oarlock::ops

#pragma once

#include "ir/op.h"

namespace oarlock::ops {

/// scalar() {value, dtype}: rank 0. The value is a number, or a Dim for exact integers and sizes.
extern const ir::OpDef kScalar;
/// constant() {value}: a tensor.
extern const ir::OpDef kConstant;
/// iota() {size}: int64 0, 1, ..., size - 1.
extern const ir::OpDef kIota;

Variable scalar(const Operand& number, DType dtype);

/// The number, if the node is a `scalar` and does not hold a symbolic size.
std::optional<double> known_scalar(const ir::Node& node);

/// Whether the value is a `scalar` of this number, or a broadcast of one.
bool is_filled_with(const ir::Graph& graph, ir::ValueId value, double number);
/// The value of a `scalar` node whose size, if it is one, is known.
Tensor scalar_tensor(const ir::Attrs& attrs);

}  // namespace oarlock::ops

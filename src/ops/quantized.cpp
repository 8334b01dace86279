#include "ops/quantized.h"

#include "base/error.h"
#include "base/ints.h"
#include "base/quantization.h"
#include "ir/axis_rule.h"
#include "ops/cross_entropy.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/precision.h"

namespace oarlock::ops {
namespace {

constexpr const char* kLength = "quantized_length";
constexpr const char* kColumns = "quantized_columns";

ir::Types infer_dequantize(ir::Inference& op) {
  op.expect_dtype(0, uint8);
  Shape shape = op.shape(0);
  if (shape.size() < 2 || format_of_blocks(shape.back().value()) == Quantization::none) {
    fail("it needs int8 or int4 blocks");
  }
  shape.pop_back();
  const std::int64_t length = op.attrs.integer("length");
  op.unify(shape.back(), ceil_div(length, kBlockValues), "the numbers of blocks");
  shape.back() = length;
  return {{float32, shape}};
}

}  // namespace

const ir::OpDef kDequantize{
    .name = "dequantize", .infer = infer_dequantize, .axes = ir::no_axis_rule};

ir::Node dequantize_node(ir::ValueId blocks, ir::ValueId output, const Dim& length,
                         const ir::Node& like) {
  ir::Node node = cast_node(blocks, output, float32, like);
  node.op = &kDequantize;
  node.attrs = {{"length", length}};
  return node;
}

void append_narrow_source(ir::Graph& graph, ir::Node source, const WeightFormat& format) {
  const ir::ValueId wide = source.output();
  const Shape shape = graph.type(wide).shape;
  const ir::ValueId stored = add_twin(graph, wide, format.dtype);
  if (format.is_quantized()) {
    graph.values[stored].type.shape = ir::to_shape(format.stored_shape(ir::to_ints(shape)));
  }
  source.outputs = {stored};
  graph.append(source);
  if (!format.is_quantized()) {
    graph.append(cast_node(stored, wide, float32, source));
  } else if (format.axis == 1) {
    graph.append(dequantize_node(stored, wide, shape[1], source));
  } else {
    const ir::ValueId lines =
        graph.add_value({float32, {shape[1], shape[0]}}, graph.values[wide].name + ".lines");
    graph.append(dequantize_node(stored, lines, shape[0], source));
    ir::Node transpose = cast_node(lines, wide, float32, source);
    transpose.op = &kTranspose;
    transpose.attrs = {{"permutation", Ints{1, 0}}};
    graph.append(std::move(transpose));
  }
}

bool takes_blocks(const ir::Node& node) {
  return node.is(kMatmul) || node.is(kLinearCrossEntropy) || node.is(kLinearCrossEntropyGrad);
}

std::optional<QuantizedOperand> QuantizedOperand::of(const ir::Attrs& attrs) {
  if (!attrs.has(kLength)) return std::nullopt;
  return QuantizedOperand{attrs.dim(kLength), attrs.flag(kColumns)};
}

void QuantizedOperand::write_to(ir::Attrs& attrs) const {
  attrs.set({kLength, length});
  attrs.set({kColumns, Dim(is_columns ? 1 : 0)});
}

ir::Type QuantizedOperand::decoded(const ir::Type& blocks) const {
  const Dim& lines = blocks.shape.front();
  return {float32, is_columns ? Shape{length, lines} : Shape{lines, length}};
}

}  // namespace oarlock::ops

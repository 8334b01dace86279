#pragma once

#include "base/weight_format.h"
#include "ir/graph.h"
#include "ir/op.h"

// Weights that are stored as the blocks of base/quantization.h. Only passes make these nodes.
namespace oarlock::ops {

/// dequantize(blocks) {length}: uint8 [..., blocks, bytes of a block] as float32 [..., length].
extern const ir::OpDef kDequantize;

/// A dequantize with the role and the line of `like`.
ir::Node dequantize_node(ir::ValueId blocks, ir::ValueId output, const Dim& length,
                         const ir::Node& like);

/// Appends `source`, a read or a constant whose result is float32, as one that gives the value in
/// this narrow format. The nodes that follow it widen that into the old result.
void append_narrow_source(ir::Graph& graph, ir::Node source, const WeightFormat& format);

/// Some products can take blocks in place of a matrix, as this input. Two attributes then say what
/// the matrix was: "quantized_length" is the length of a line, and with "quantized_columns" the
/// lines are its columns, not its rows.
inline constexpr std::size_t kBlocksInput = 1;
bool takes_blocks(const ir::Node& node);

struct QuantizedOperand {
  Dim length;
  bool is_columns = false;

  /// None unless the product with these attributes has been given blocks.
  static std::optional<QuantizedOperand> of(const ir::Attrs& attrs);
  void write_to(ir::Attrs& attrs) const;
  ir::Type decoded(const ir::Type& blocks) const;
};

}  // namespace oarlock::ops

#pragma once

#include "ir/graph.h"
#include "ir/op.h"
#include "onnx/export/graph_writer.h"

namespace oarlock::onnx {

/// The first with LayerNormalization, so that older runtimes read the file too.
inline constexpr std::int64_t kExportedOpset = 17;

/// One node of the program, as it is being written.
struct Writing {
  GraphWriter& out;
  const ir::Graph& graph;
  const ir::Node& node;
  const ir::Attrs& attrs;
  /// The ONNX names of the node's inputs, and of every value before it.
  Names in;
  const Names& names;
  /// That of its first input, once it has been widened.
  DType dtype = float32;

  const Shape& shape(std::size_t input) const { return graph.type(node.inputs[input]).shape; }
};

/// Runtimes lack most ops for bool and uint8, so those operands are widened, and the results
/// narrowed again.
enum class Widening : std::uint8_t { none, bytes };

struct ExportRow {
  const ir::OpDef* op = nullptr;
  /// Gives the names of the first outputs. A node whose later ones are read is decomposed.
  std::function<Names(const Writing&)> write;
  Widening widening = Widening::bytes;
  /// From onnx/export/portable_forms.h. It is asked first.
  Variables (*portable)(const ir::Call&) = nullptr;
  /// How many of the outputs those two give.
  std::size_t outputs = 1;
};

/// Null for an op that is decomposed.
const ExportRow* export_row(const ir::Node& node);

// In export_recurrent.cpp.
Names write_lstm(const Writing& op);
Names write_gru(const Writing& op);

}  // namespace oarlock::onnx

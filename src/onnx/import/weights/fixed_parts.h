#pragma once

#include "onnx/import/weights/evidence.h"
#include "onnx/import/weights/torch_notes.h"

/// Edits that keep the gradient from the parts of a weight that its framework never changes.
namespace oarlock::onnx {

/// An embedding's padding row. PyTorch's newer exporter notes it. In a file of the older one it is
/// the table's only row of zeros, unless the table is among the `trainable`.
void fix_padding_rows(Graph& graph, Exporter exporter, const TorchNotes& notes,
                      const Names& trainable, Findings& findings);

/// Keras's recurrent layers mostly have one bias where ONNX's add two, so tf2onnx makes up zeros
/// for the second. If they trained, the sum would take steps twice as long.
void fix_second_biases(Graph& graph, Findings& findings);

/// For such biases from a checkpoint in which both were trained: the same sums, in the first alone.
Tensor summed_biases(const Tensor& biases);

}  // namespace oarlock::onnx

#pragma once

#include "onnx/import/weights/evidence.h"
#include "onnx/import/weights/torch_notes.h"

/// Finds out from the notes of PyTorch's newer exporter which parameter each initializer is.
namespace oarlock::onnx {

/// Goes by what is noted of each initializer. That may mislead where equal values were merged.
void note_initializers(const Graph& graph, const TorchNotes& notes, Findings& findings);

/// Corrects that by what the call behind each reader took, once merged values have come apart.
void note_readers(const Graph& graph, const TorchNotes& notes, Findings& findings);

/// The first reader of a merged value keeps its name, although the parameter of that name may be a
/// later one. This gives the name to that parameter, and calls the first reader's `name#0`.
void return_names(Graph& graph, Findings& findings);

/// The exporter drops a bias of zeros from a Gemm or a convolution. This puts it back.
void restore_zero_biases(Graph& graph, const TorchNotes& notes, Findings& findings);

/// The parameters of which the file has no trace.
Names lost_parameters(const Graph& graph, const TorchNotes& notes);

}  // namespace oarlock::onnx

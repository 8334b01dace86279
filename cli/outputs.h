#pragma once

#include "curves.h"
#include "task.h"

/// The files that `train` leaves. A failure is a complaint, so that it costs none of the others.
namespace oarlock::cli {

/// False if it could not be written.
bool write_model(const Task& task, const Model& model, const std::string& out);
/// For weights that would be lost: beside an ONNX `out`, or else in the temporary folder.
void rescue_weights(const Task& task, const Model& model, const std::string& out);

/// `step` is the plan for a whole batch.
void write_report(const TrainFlags& flags, const CompileReport& step, const Curves& curves,
                  const FitResult& result);

}  // namespace oarlock::cli

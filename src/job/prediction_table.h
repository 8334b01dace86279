#pragma once

#include <string>

#include "oarlock/job.h"

/// From a model's outputs to what a person reads: classes, probabilities and amounts.
namespace oarlock::job {

/// Fills in the classes and their probabilities, if the trained output has a row of class scores.
void add_classes(const fine_tune::Tuner& tuner, const ModelOptions& model,
                 Predictions& predictions);

void write_table(const std::string& path, const fine_tune::Tuner& tuner, const ModelOptions& model,
                 const Predictions& predictions);

}  // namespace oarlock::job

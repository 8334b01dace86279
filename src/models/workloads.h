#pragma once

#include <string>
#include <vector>

#include "oarlock/models.h"

namespace oarlock::models {

/// A ready network by name, with the batch and the optimizer of its benchmark.
struct Workload {
  std::string name;
  /// Networks of text ignore the task.
  nn::AnyLayer (*network)(const ImageTask& task) = nullptr;
  ImageTask task;
  /// The shape of one batch of inputs.
  Ints batch_shape;
  /// It reads bytes and predicts the next, instead of classifying images.
  bool text = false;
  /// "momentum", "adam" or "adamw", with that optimizer's defaults.
  std::string optimizer;
  double learning_rate = 0;
};

/// mlp, tabular, lenet, resnet18, mobilenetv2, gpt and gpt-dropout.
const std::vector<Workload>& workloads();
/// Null for any other name.
const Workload* find_workload(const std::string& name);

}  // namespace oarlock::models

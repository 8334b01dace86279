#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "oarlock/nn/layer.h"

/// Ready networks that give logits. Their weights start as PyTorch's layers would have them.
namespace oarlock::models {

struct ImageTask {
  std::int64_t channels = 1;
  std::int64_t height = 28;
  std::int64_t width = 28;
  std::int64_t classes = 10;
};

/// Two hidden layers of 256. It flattens each image.
nn::AnyLayer mlp(const ImageTask& task = {});
/// LeNet-5 with ReLU and max pooling, for images of at least 12×12.
nn::AnyLayer lenet(const ImageTask& task = {});
/// These two take any image size, and keep the resolution at first, as suits small images.
nn::AnyLayer resnet18(const ImageTask& task = {.channels = 3});
nn::AnyLayer mobilenetv2(const ImageTask& task = {.channels = 3});

struct GptOptions {
  std::int64_t vocabulary = 256;
  std::int64_t context = 256;
  std::int64_t width = 384;
  std::int64_t heads = 6;
  std::int64_t blocks = 6;
  double dropout = 0;
};

/// A decoder from ids, [batch, length] with any length up to its context, to logits for the next
/// id, [batch, length, vocabulary].
nn::AnyLayer gpt(const GptOptions& options = {});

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

/// mlp, lenet, resnet18, mobilenetv2, gpt and gpt-dropout.
const std::vector<Workload>& workloads();
const Workload& workload(const std::string& name);

}  // namespace oarlock::models

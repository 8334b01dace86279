#pragma once

#include <cstdint>

#include "oarlock/nn/layer.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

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

}  // namespace oarlock::models

OARLOCK_API_END

#pragma once

#include <cstdint>

namespace oarlock::cpu {

/// Softmax or log-softmax along each row of a dense matrix. An output may be one of the inputs.
struct Softmax {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  bool logarithm = false;
};

void softmax(const Softmax& op, const float* x, float* y, int threads);
void softmax_backward(const Softmax& op, const float* y, const float* dy, float* dx, int threads);

/// The weighted loss of each row. An ignored row has no loss and no gradient.
struct CrossEntropy {
  std::int64_t rows = 0;
  std::int64_t classes = 0;
  std::int64_t ignore_index = 0;
  float smoothing = 0;
  const float* logits = nullptr;         ///< [rows, classes]
  const std::int64_t* labels = nullptr;  ///< [rows]: each a class, or `ignore_index`
  const float* weights = nullptr;        ///< [classes], optional
};

void cross_entropy(const CrossEntropy& op, float* losses, int threads);

/// `dlogits` may be the logits.
void cross_entropy_backward(const CrossEntropy& op, const float* dlosses, float* dlogits,
                            int threads);

}  // namespace oarlock::cpu

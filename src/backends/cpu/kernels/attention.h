#pragma once

#include <cstdint>

#include "backends/cpu/kernels/head_matrices.h"
#include "backends/cpu/kernels/random.h"

namespace oarlock::cpu {

/// An optional [batch, length] operand, which may hold any values.
struct TokenList {
  const std::int64_t* data = nullptr;
  std::int64_t batch_stride = 0;
  std::int64_t stride = 1;

  std::int64_t at(std::int64_t row, std::int64_t token, std::int64_t absent) const {
    return data != nullptr ? data[row * batch_stride + token * stride] : absent;
  }
};

/// dropout(softmax(scale * q kᵀ + mask)) v, a block of queries at a time, so that memory is linear
/// in the length. A query that may see no key gives zeros.
struct Attention {
  std::int64_t batch = 0;
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;  ///< of k and v; it divides `heads`
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  std::int64_t depth = 0;  ///< of q and k
  std::int64_t value_depth = 0;
  float scale = 1;
  bool causal = false;  ///< query i sees the keys up to i
  Dropout dropout;      ///< by row-major position in [batch, heads, queries, keys]
  HeadMatrices<const float> q;
  HeadMatrices<const float> k;
  HeadMatrices<const float> v;
  HeadMatrices<const float> mask;  ///< optional; zero strides broadcast it
  // These need `causal` and no mask. ops/attention.h gives their meaning.
  TokenList query_indices;
  TokenList key_ends;
  TokenList positions;
  std::int64_t window = 0;
  /// Whether a backward pass follows, which must get the same scores bit for bit.
  bool has_backward = true;

  std::int64_t group() const { return key_heads > 0 ? heads / key_heads : 1; }
};

struct AttentionGradients {
  const float* statistics = nullptr;
  HeadMatrices<const float> dout;
  HeadMatrices<float> dq;
  HeadMatrices<float> dk;
  HeadMatrices<float> dv;
};

/// These read no addresses of `op`.
std::int64_t attention_scratch_bytes(const Attention& op, int threads);
std::int64_t attention_backward_scratch_bytes(const Attention& op, int threads);

/// `statistics` is dense [batch, heads, queries, 2]: each query's largest score, and the
/// logarithm of its sum of exp(score - largest).
void attention(const Attention& op, HeadMatrices<float> out, float* statistics, void* scratch,
               int threads);

void attention_backward(const Attention& op, const AttentionGradients& gradients, void* scratch,
                        int threads);

}  // namespace oarlock::cpu

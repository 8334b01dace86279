#pragma once

#include <cstdint>
#include <optional>

#include "oarlock/nn/common.h"
#include "oarlock/nn/layer.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock::nn {

struct MultiHeadAttentionOptions {
  /// On the attention weights.
  double dropout = 0;
  /// The widths of key and value, if not `embed_dim`.
  std::optional<std::int64_t> kdim{};
  std::optional<std::int64_t> vdim{};
  /// Query i sees the keys up to i.
  bool causal = false;
  /// For each of the four projections.
  LinearOptions linear{};
};

/// Called as `attention(query, [key], [value], [mask])` on [batch, length, width]. Key and value
/// default to the query. The mask broadcasts to [batch, heads, queries, keys]: a float one is added
/// to the scores, and any other is nonzero where attention is allowed.
/// Sublayers: `q_proj`, `k_proj`, `v_proj`, `out_proj`.
class MultiHeadAttention : public Layer {
 public:
  MultiHeadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                     const MultiHeadAttentionOptions& options = {});
  Variables forward_all(const Variables& inputs) const override;
  Variable forward(const Variable& x) const final { return (*this)(x); }

 private:
  std::int64_t heads_;
  double dropout_;
  bool causal_;
};

struct TransformerEncoderLayerOptions {
  double dropout = 0.1;
  /// ReLU if not given.
  AnyLayer activation{};
  /// On the attention weights and after the activation; `dropout` if not given.
  std::optional<double> attn_dropout{};
  std::optional<double> act_dropout{};
  /// Normalises the input of each branch, instead of the sum after it.
  bool normalize_before = false;
  double layer_norm_eps = 1e-5;
  bool causal = false;
  LinearOptions linear{};
};

/// Called as `layer(source, [mask])`.
/// Sublayers with parameters: `self_attn`, `linear1`, `linear2`, `norm1`, `norm2`.
class TransformerEncoderLayer : public Layer {
 public:
  TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead, std::int64_t dim_feedforward,
                          const TransformerEncoderLayerOptions& options = {});
  Variables forward_all(const Variables& inputs) const override;
  Variable forward(const Variable& x) const final { return (*this)(x); }

 private:
  bool normalize_before_;
};

namespace functional {

/// [batch, length, heads * depth] to [batch, heads, length, depth], as `attention` takes it.
Variable split_heads(const Operand& x, std::int64_t heads);
/// The reverse.
Variable merge_heads(const Operand& x);

}  // namespace functional

}  // namespace oarlock::nn

OARLOCK_API_END

#pragma once

#include <cstdint>
#include <optional>

#include "oarlock/parameter.h"
#include "oarlock/tensor.h"
#include "oarlock/variable.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

/// What layers compute, as functions. Images are [N, C, H, W] and signals [N, C, L].
namespace oarlock::nn::functional {

Variable relu(const Operand& x);
Variable relu6(const Operand& x);
Variable gelu(const Operand& x, bool approximate = false);
Variable softmax(const Operand& x, std::int64_t axis = -1);
Variable log_softmax(const Operand& x, std::int64_t axis = -1);

/// `weight` is [in, out].
Variable linear(const Operand& x, const Operand& weight, const Operand& bias = {});
/// The row `padding_idx` reads as zeros and gets no gradient.
Variable embedding(const Operand& ids, const Operand& weight,
                   std::optional<std::int64_t> padding_idx = {});

/// Each list has one number for all spatial axes, or one for each. `padding` may also give
/// (before, after) for each axis in turn.
struct ConvOptions {
  Ints stride = {1};
  Ints padding = {0};
  Ints dilation = {1};
  std::int64_t groups = 1;
  /// Pads so that the output's size is the input's over the stride, rounded up (transposed: times
  /// the stride).
  bool same_padding = false;
  /// Transposed convolution only: added to the end of each axis of the output.
  Ints output_padding = {0};
};

/// 1-D or 2-D, by the rank of `x`. `weight` is [out, in / groups, kernel...].
Variable conv(const Operand& x, const Operand& weight, const Operand& bias = {},
              const ConvOptions& options = {});
/// `weight` is [in, out / groups, kernel...].
Variable conv_transpose(const Operand& x, const Operand& weight, const Operand& bias = {},
                        const ConvOptions& options = {});

/// Lists are as in ConvOptions.
struct PoolOptions {
  Ints kernel_size{};
  /// The kernel's size if empty.
  Ints stride{};
  Ints padding = {0};
  bool same_padding = false;
  bool ceil_mode = false;
  /// Average pooling only: padding does not count toward the divisor.
  bool exclusive = true;
};

/// 1-D or 2-D, by the rank of `x`.
Variable max_pool(const Operand& x, const PoolOptions& options);
Variable avg_pool(const Operand& x, const PoolOptions& options);
Variable adaptive_max_pool(const Operand& x, const Shape& output_size);
Variable adaptive_avg_pool(const Operand& x, const Shape& output_size);

struct BatchNormOptions {
  bool training = true;
  /// running = momentum * running + (1 - momentum) * batch, with the biased variance.
  double momentum = 0.9;
  double epsilon = 1e-5;
  /// If given, decides between running and batch statistics in training and test programs alike.
  std::optional<bool> use_global_stats{};
};

/// Over every axis but 1.
Variable batch_norm(const Operand& x, const Parameter& running_mean,
                    const Parameter& running_variance, const Operand& weight = {},
                    const Operand& bias = {}, const BatchNormOptions& options = {});
/// Over the last `axes` axes.
Variable layer_norm(const Operand& x, std::int64_t axes = 1, const Operand& weight = {},
                    const Operand& bias = {}, double epsilon = 1e-5);
Variable rms_norm(const Operand& x, std::int64_t axes = 1, const Operand& weight = {},
                  double epsilon = 1e-6);
Variable group_norm(const Operand& x, std::int64_t groups, const Operand& weight = {},
                    const Operand& bias = {}, double epsilon = 1e-5);
Variable instance_norm(const Operand& x, const Operand& weight = {}, const Operand& bias = {},
                       double epsilon = 1e-5);

/// Zeroes a share `p` of the elements and scales the rest up. With `axes`, the mask varies along
/// those axes only.
Variable dropout(const Operand& x, double p = 0.5, bool training = true, const Ints& axes = {});

struct AttentionOptions {
  /// Query i sees the keys up to i.
  bool causal = false;
  double dropout = 0;
  bool training = true;
  /// 1 / sqrt(depth) if not given.
  std::optional<double> scale{};
};

/// softmax(query · keyᵀ * scale + mask) · value, over [batch, heads, length, depth]. A bool mask is
/// true where attention is allowed. A query that may see no key gives zeros.
Variable attention(const Operand& query, const Operand& key, const Operand& value,
                   const Operand& mask = {}, const AttentionOptions& options = {});

/// The three lists are int64, and each may be left undefined.
struct CausalOptions {
  /// [batch, queries]: the index of each query's own key. By default query i has key i.
  Variable query_indices{};
  /// [batch, keys]: only the queries whose index is below a key's end see that key. Thus a row can
  /// hold several sequences, and sequences that begin alike can share those tokens.
  Variable key_ends{};
  /// [batch, keys]: each token's place in its own sequence, for the window. By default its index.
  Variable positions{};
  /// Unless 0, a query sees only the last so many positions, its own included.
  std::int64_t window = 0;
  double dropout = 0;
  bool training = true;
  /// 1 / sqrt(depth) if not given.
  std::optional<double> scale{};
};

/// Attention in which a query sees its own key and earlier ones. `key` and `value` may have fewer
/// heads than `query`; each then serves a group of neighbouring heads.
Variable causal_attention(const Operand& query, const Operand& key, const Operand& value,
                          const CausalOptions& options = {});

/// Turns each pair (x[i], x[i + depth / 2]) of [batch, heads, length, depth] by an angle, whose
/// `cos` and `sin` are [batch, length, depth / 2].
Variable rotary(const Operand& x, const Operand& cos, const Operand& sin);

enum class Reduction : std::uint8_t { none, mean, sum };

struct CrossEntropyOptions {
  std::int64_t ignore_index = -100;
  /// The mean is over the weights of the labels that count, and is 0 if there are none.
  Reduction reduction = Reduction::mean;
  /// The axis of the classes.
  std::int64_t axis = -1;
  double label_smoothing = 0;
};

/// Integer labels have the shape of `logits` with the class axis dropped or of size 1. Float labels
/// are probabilities, in the shape of `logits`.
Variable cross_entropy(const Operand& logits, const Operand& labels,
                       const Operand& class_weights = {}, const CrossEntropyOptions& options = {});

/// The cross-entropy of `x · weightᵀ`, for a `weight` of [classes, depth], without ever holding all
/// those logits. `labels` has the shape of `x` without its last axis, and -100 where there is none.
Variable linear_cross_entropy(const Operand& x, const Operand& weight, const Operand& labels,
                              Reduction reduction = Reduction::mean);

}  // namespace oarlock::nn::functional

OARLOCK_API_END

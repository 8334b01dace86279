#pragma once

#include <cstdint>
#include <optional>

#include "oarlock/nn/layer.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock::nn {

namespace functional {

/// float32, with a new last axis. An index outside [0, num_classes) stops the run.
Variable one_hot(const Operand& x, const Dim& num_classes);
/// `x` over its p-norm along `axis`, or over `epsilon` where that is larger.
Variable normalize(const Operand& x, double p = 2, std::int64_t axis = 1, double epsilon = 1e-12);

}  // namespace functional

struct LinearOptions {
  ParamAttr weight_attr{};
  ParamAttr bias_attr{};
  bool bias = true;
};

/// `weight` is [in, out] and starts Xavier-uniform; `bias` starts at zero.
class Linear : public Layer {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});
  Variable forward(const Variable& x) const override;
  Parameter weight() const { return parameter("weight"); }
  Parameter bias() const { return parameter("bias"); }
};

struct EmbeddingOptions {
  /// This row reads as zeros and is not trained. A negative one counts from the end.
  std::optional<std::int64_t> padding_idx{};
  ParamAttr weight_attr{};
};

/// `weight` is [num_embeddings, embedding_dim] and starts Xavier-uniform.
class Embedding : public Layer {
 public:
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
            const EmbeddingOptions& options = {});
  Variable forward(const Variable& ids) const override;
  Parameter weight() const { return parameter("weight"); }

 private:
  std::optional<std::int64_t> padding_idx_;
};

/// With `axes`, the mask varies along those axes only.
class Dropout : public Layer {
 public:
  explicit Dropout(double p = 0.5, Ints axes = {});
  Variable forward(const Variable& x) const override;

 private:
  double p_;
  Ints axes_;
};

/// Drops whole channels.
Dropout Dropout2D(double p = 0.5);

Lambda Flatten(std::int64_t start_axis = 1, std::int64_t stop_axis = -1);
Lambda Identity();

}  // namespace oarlock::nn

OARLOCK_API_END

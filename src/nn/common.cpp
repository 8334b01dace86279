#include "oarlock/nn/common.h"

#include <cmath>

#include "base/error.h"
#include "nn/operands.h"
#include "oarlock/nn/functional.h"
#include "oarlock/nn/initializer.h"
#include "ops/root.h"

namespace oarlock::nn {
namespace {

Variable p_norm(const Operand& x, double p, std::int64_t axis) {
  if (std::isinf(p)) return amax(abs(x), {axis}, true);
  if (p == 1) return sum(abs(x), {axis}, true);
  return ops::norm_root(sum(p == 2 ? square(x) : pow(abs(x), p), {axis}, true), 1 / p);
}

}  // namespace

Variable functional::one_hot(const Operand& x, const Dim& num_classes) {
  const Variable classes = arange(num_classes);
  const Variable checked = gather(classes, x);
  return cast(equal(unsqueeze(checked, {-1}), classes), float32);
}

Variable functional::normalize(const Operand& x, double p, std::int64_t axis, double epsilon) {
  if (!(p >= 1)) ir::refuse("normalize", {x.variable()}, "p must be at least 1, not {}", p);
  return x / maximum(p_norm(x, p, axis), epsilon);
}

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options)
    : Layer("Linear") {
  add_parameter("weight", {in_features, out_features}, initializer::XavierUniform(),
                options.weight_attr);
  if (options.bias)
    add_parameter("bias", {out_features}, initializer::Constant(), options.bias_attr);
}

Variable Linear::forward(const Variable& x) const {
  return functional::linear(x, weight(), if_defined(bias()));
}

Embedding::Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
                     const EmbeddingOptions& options)
    : Layer("Embedding"), padding_idx_(options.padding_idx) {
  if (padding_idx_) {
    if (*padding_idx_ < -num_embeddings || *padding_idx_ >= num_embeddings) {
      fail("Embedding: padding_idx {} is outside its {} rows", *padding_idx_, num_embeddings);
    }
    if (*padding_idx_ < 0) *padding_idx_ += num_embeddings;
  }
  add_parameter("weight", {num_embeddings, embedding_dim}, initializer::XavierUniform(),
                options.weight_attr);
}

Variable Embedding::forward(const Variable& ids) const {
  return functional::embedding(ids, weight(), padding_idx_);
}

Dropout::Dropout(double p, Ints axes) : Layer("Dropout"), p_(p), axes_(std::move(axes)) {
  if (!(p >= 0 && p <= 1)) fail("Dropout: p must be between 0 and 1, not {}", p);
}

Variable Dropout::forward(const Variable& x) const {
  return functional::dropout(x, p_, training(), axes_);
}

Dropout Dropout2D(double p) { return Dropout(p, {0, 1}); }

Lambda Flatten(std::int64_t start_axis, std::int64_t stop_axis) {
  return {"Flatten", [=](const Variable& x) { return flatten(x, start_axis, stop_axis); }};
}

Lambda Identity() {
  return {"Identity", [](const Variable& x) { return x; }};
}

}  // namespace oarlock::nn

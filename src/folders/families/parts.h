#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "folders/config.h"
#include "folders/families/family.h"
#include "oarlock/nn.h"
#include "oarlock/ops.h"

/// The layers that several families share.
namespace oarlock::folders {

/// Transformers' name for the activation under `key`: "gelu", "gelu_pytorch_tanh", "relu" or
/// "silu".
std::string activation_name(const Config& config, const std::string& key,
                            const std::string& fallback);
/// The activation of such a name.
nn::Lambda activation(const std::string& name);
nn::Lambda activation(const Config& config, const std::string& key, const std::string& fallback);
/// The number of heads under `key`, which must divide `width`.
std::int64_t head_count(const Config& config, const std::string& key, std::int64_t fallback,
                        std::int64_t width);
/// The hidden size of a feed-forward block, which is `mlp_ratio` times `width`.
std::int64_t mlp_width(const Config& config, std::int64_t width);

/// Adds the layers to `owner`, and returns their names for `run_steps`.
Names add_steps(const nn::Layer& owner, const nn::NamedLayers& layers);
/// Calls those sublayers of `owner` in turn.
Variable run_steps(const nn::Layer& owner, const Names& steps, Variable x);

/// Calls its sublayers in turn. Unlike in `nn::Sequential`, they have names of their own.
class Chain : public nn::Layer {
 public:
  explicit Chain(const nn::NamedLayers& layers);
  Variable forward(const Variable& x) const override;
};

/// `count` layers of one class, each made from the same arguments.
template <class Block, class... Arguments>
std::vector<nn::AnyLayer> repeated(std::int64_t count, const Arguments&... arguments) {
  std::vector<nn::AnyLayer> blocks;
  for (std::int64_t i = 0; i < count; ++i) blocks.emplace_back(Block(arguments...));
  return blocks;
}

/// Multi-head attention on projected queries, keys and values, each [batch, length, width].
/// Called as `attention(query, key, value, [mask])`.
class Attention : public nn::Layer {
 public:
  Attention(std::int64_t heads, double dropout);
  Variables forward_all(const Variables& inputs) const override;

 private:
  std::int64_t heads_;
  double dropout_;
};

/// The projections `query`, `key` and `value`, and attention on them. Called with `x, [mask]`.
class SelfAttention : public nn::Layer {
 public:
  SelfAttention(std::int64_t width, std::int64_t heads, double dropout, bool bias = true);
  Variables forward_all(const Variables& inputs) const override;
};

/// [batch, length, width] to the first token's [batch, width].
nn::Lambda FirstToken();

// Text.

/// int64 [batch, length], for each name.
std::vector<InputSpec> token_inputs(const Names& names);
/// `attention_mask` as attention takes it: true for each key that is not padding.
Variable key_mask(const Variable& attention_mask);
/// The id under `pad_token_id`, unless that is null.
std::optional<std::int64_t> padding_id(const Config& config, std::int64_t fallback,
                                       std::int64_t rows);

/// An embedding as PyTorch has it: the padding's row is read as it is, and is never trained.
class TokenEmbedding : public nn::Embedding {
 public:
  TokenEmbedding(std::int64_t rows, std::int64_t width, std::optional<std::int64_t> padding);
  Variable forward(const Variable& ids) const override;

 private:
  std::optional<std::int64_t> padding_;
};

// Images.

/// `pixel_values`, float32 [batch, channels, height, width].
std::vector<InputSpec> image_input(std::int64_t channels, const Dim& height = "height",
                                   const Dim& width = "width");
/// How many patches fit down and across an image. Refuses the setting `key` if none does.
Ints patch_grid(const Config& config, const std::string& key, const Ints& image, const Ints& patch);
/// The tokens of an image, from its projected patches [batch, width, rows, columns]: the class
/// token, and then the patches row by row.
Variable image_tokens(const Parameter& class_token, const Variable& patches);
/// [batch, channels, height, width] to each channel's mean.
nn::Lambda GlobalAveragePool();

/// Batch norm that keeps to its stored statistics in training too, until it is told otherwise.
/// The batches of fine-tuning are usually too small to estimate them well.
class StoredBatchNorm : public nn::BatchNorm {
 public:
  explicit StoredBatchNorm(std::int64_t channels) : BatchNorm(channels) {}
  Variable forward(const Variable& x) const override;
  void update_statistics() { updates_ = true; }

 private:
  bool updates_ = false;
};

/// Multiplies each channel of the last axis by a weight, which is called `name`.
class LayerScale : public nn::Layer {
 public:
  LayerScale(const std::string& name, std::int64_t width);
  Variable forward(const Variable& x) const override { return x * scale_; }

 private:
  Parameter scale_;
};

/// The block of a ResNet: activation(branch(x) + shortcut(x)).
class ResidualBlock : public nn::Layer {
 public:
  /// The layers of `branch` become the block's own. Without a `shortcut`, `x` itself is added.
  ResidualBlock(const nn::NamedLayers& branch, const std::string& shortcut_name,
                const nn::AnyLayer& shortcut, const nn::AnyLayer& activation);
  Variable forward(const Variable& x) const override;

 private:
  Names branch_;
  Names shortcut_;
};

}  // namespace oarlock::folders

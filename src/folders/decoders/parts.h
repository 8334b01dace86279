#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "folders/decoders/decoder.h"
#include "folders/decoders/settings.h"
#include "oarlock/nn/layer.h"

/// The layers that several families of decoders share. States are [rows, length, width].
namespace oarlock::folders::decoders {

/// One layer's part in a pass over some tokens. Every token gives a key and a value, but in the
/// last layer only the wanted tokens have a query, since nothing reads the others' results.
class Pass {
 public:
  Pass(const Tokens& tokens, const Settings& settings, std::int64_t layer);

  bool queries_all() const { return !wanted_.defined(); }
  /// The part of [rows, length, ...] that belongs to the tokens with a query.
  Variable queried(const Variable& x) const;
  /// Causal attention over [rows, heads, length, depth], with the heads joined again.
  Variable attend(const Variable& queries, KeysAndValues added, bool training) const;

 private:
  const Tokens& tokens_;
  const Settings& settings_;
  std::int64_t layer_;
  Variable wanted_;
};

/// A linear layer as PyTorch stores it: `weight` is [out, in].
class Projection : public nn::Layer {
 public:
  Projection(std::int64_t in, std::int64_t out, bool has_bias);
  Variable forward(const Variable& x) const override;
};

/// Adds `lm_head` to a decoder, with the weight of `embedding` if the two are tied.
void add_head(const Decoder& decoder, const Settings& settings, const nn::Layer& embedding);

/// Makes a family's norm over so many features.
using MakeNorm = std::function<nn::AnyLayer(std::int64_t size)>;

/// Attention with rotary positions, in which a group of query heads shares each key head.
class RotaryAttention : public nn::Layer {
 public:
  RotaryAttention(const Settings& settings, const MakeNorm& norm);
  /// `all` has every token's state, and `queried` those of the tokens with a query.
  Variable attend(const Variable& queried, const Variable& all, const Angles& angles,
                  const Pass& pass) const;

 private:
  Variable heads(const char* projection, const char* norm, const Variable& x) const;

  std::int64_t head_depth_;
};

/// down(activation(gate(x)) * up(x)).
class GatedMlp : public nn::Layer {
 public:
  explicit GatedMlp(const Settings& settings);
  Variable forward(const Variable& x) const override;
};

/// A layer of a `RotaryDecoder`.
class RotaryBlock : public nn::Layer {
 public:
  RotaryBlock(const std::string& kind, const Settings& settings, const MakeNorm& norm);
  /// The new states of the tokens with a query.
  virtual Variable run(const Variable& x, const Angles& angles, const Pass& pass) const = 0;

 protected:
  /// Attention on the normalised states. `queried` is `pass.queried(x)`.
  Variable attend(const Variable& queried, const Variable& x, const Angles& angles,
                  const Pass& pass) const;

 private:
  RotaryAttention attention_;
};

/// An embedding, a stack of blocks and a norm, under Llama's names.
class RotaryDecoder : public Decoder {
 public:
  using MakeBlock = std::function<std::shared_ptr<RotaryBlock>()>;

  RotaryDecoder(Settings settings, const nn::AnyLayer& embedding, const MakeBlock& block,
                const MakeNorm& norm);

  const DecoderSizes& sizes() const override { return settings_.sizes; }
  Variable states(const Tokens& tokens) const override;
  Parameter head() const override { return sublayer("lm_head")->parameter("weight"); }

 private:
  Settings settings_;
  nn::Layer model_ = add_sublayer("model", nn::Layer("Model"));
  std::vector<std::shared_ptr<RotaryBlock>> blocks_;
};

}  // namespace oarlock::folders::decoders

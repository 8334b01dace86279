#include "base/error.h"
#include "ir/builder.h"
#include "models/torch_init.h"
#include "oarlock/models.h"
#include "oarlock/nn.h"
#include "oarlock/ops.h"

namespace oarlock::models {
namespace {

namespace F = nn::functional;

class DecoderBlock : public nn::Layer {
 public:
  explicit DecoderBlock(const GptOptions& options)
      : Layer("DecoderBlock"), heads_(options.heads), dropout_(options.dropout) {
    const std::int64_t width = options.width;
    add_sublayer("norm1", nn::LayerNorm(width));
    add_sublayer("norm2", nn::LayerNorm(width));
    add_sublayer("qkv", linear(width, 3 * width));
    add_sublayer("out", linear(width, width));
    add_sublayer("up", linear(width, 4 * width));
    add_sublayer("down", linear(4 * width, width));
  }

  Variable forward(const Variable& x) const override {
    const Variable mixed = x + dropout(sublayer("out")(attend(sublayer("norm1")(x))));
    const Variable hidden = F::gelu(sublayer("up")(sublayer("norm2")(mixed)));
    return mixed + dropout(sublayer("down")(hidden));
  }

 private:
  Variable attend(const Variable& x) const {
    Variables qkv = chunk(sublayer("qkv")(x), 3, -1);
    for (Variable& part : qkv) part = F::split_heads(part, heads_);
    return F::merge_heads(F::attention(
        qkv[0], qkv[1], qkv[2], {}, {.causal = true, .dropout = dropout_, .training = training()}));
  }

  Variable dropout(const Variable& x) const { return F::dropout(x, dropout_, training()); }

  std::int64_t heads_;
  double dropout_;
};

class Gpt : public nn::Layer {
 public:
  explicit Gpt(const GptOptions& options) : Layer("Gpt"), context_(options.context) {
    const nn::EmbeddingOptions unit_normal{
        .weight_attr = {.initializer = nn::initializer::Normal()}};
    add_sublayer("tokens", nn::Embedding(options.vocabulary, options.width, unit_normal));
    add_sublayer("positions", nn::Embedding(options.context, options.width, unit_normal));
    const nn::Sequential blocks = add_sublayer("blocks", nn::Sequential());
    for (std::int64_t i = 0; i < options.blocks; ++i) blocks.append(DecoderBlock(options));
    add_sublayer("norm", nn::LayerNorm(options.width));
    add_sublayer("head", linear(options.width, options.vocabulary));
  }

  Variable forward(const Variable& ids) const override {
    if (ids.rank() != 2 || (ids.dim(1).is_known() && ids.dim(1).value() > context_)) {
      ir::refuse("gpt", {ids}, "it needs [batch, length], with a length of at most {}", context_);
    }
    const Variable tokens = sublayer("tokens")(ids);
    const Variable x = tokens + sublayer("positions")(arange(ids.dim(1)));
    return sublayer("head")(sublayer("norm")(sublayer("blocks")(x)));
  }

 private:
  std::int64_t context_;
};

}  // namespace

nn::AnyLayer gpt(const GptOptions& options) {
  if (options.heads < 1 || options.width % options.heads != 0) {
    fail("gpt: {} heads do not divide a width of {}", options.heads, options.width);
  }
  return Gpt(options);
}

}  // namespace oarlock::models

#include "oarlock/nn/transformer.h"

#include "base/error.h"
#include "ir/builder.h"
#include "oarlock/nn/activation.h"
#include "oarlock/nn/norm.h"
#include "oarlock/ops.h"

namespace oarlock::nn {
namespace {

/// One name for several projections would tie their weights together.
LinearOptions options_for(const std::string& projection, LinearOptions options) {
  for (ParamAttr* attr : {&options.weight_attr, &options.bias_attr}) {
    if (!attr->name.empty()) attr->name += "." + projection;
  }
  return options;
}

void add_linear(const Layer& owner, const std::string& name, std::int64_t in, std::int64_t out,
                const LinearOptions& options) {
  owner.add_sublayer(name, Linear(in, out, options_for(name, options)));
}

}  // namespace

Variable functional::split_heads(const Operand& x, std::int64_t heads) {
  const Variable input = x.variable();
  if (input.rank() != 3 || heads < 1) {
    ir::refuse("split_heads", {input}, "it needs [batch, length, width] and at least one head");
  }
  return transpose(reshape(input, {0, 0, heads, input.dim(2) / heads}), {0, 2, 1, 3});
}

Variable functional::merge_heads(const Operand& x) {
  return flatten(transpose(x, {0, 2, 1, 3}), 2);
}

MultiHeadAttention::MultiHeadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                                       const MultiHeadAttentionOptions& options)
    : Layer("MultiHeadAttention"),
      heads_(num_heads),
      dropout_(options.dropout),
      causal_(options.causal) {
  if (num_heads < 1 || embed_dim % num_heads != 0) {
    fail("MultiHeadAttention: {} heads do not divide a width of {}", num_heads, embed_dim);
  }
  add_linear(*this, "q_proj", embed_dim, embed_dim, options.linear);
  add_linear(*this, "k_proj", options.kdim.value_or(embed_dim), embed_dim, options.linear);
  add_linear(*this, "v_proj", options.vdim.value_or(embed_dim), embed_dim, options.linear);
  add_linear(*this, "out_proj", embed_dim, embed_dim, options.linear);
}

Variables MultiHeadAttention::forward_all(const Variables& inputs) const {
  const Variables given = expect_inputs(inputs, 1, 4);
  const auto project = [&](const char* name, const Variable& x) {
    return functional::split_heads(sublayer(name)(x.defined() ? x : given[0]), heads_);
  };
  const Variable query = project("q_proj", given[0]);
  const Variable key = project("k_proj", given[1]);
  const Variable value = project("v_proj", given[2]);
  Operand mask;
  if (given[3].defined()) mask = is_integer(given[3].dtype()) ? cast(given[3], boolean) : given[3];
  const Variable mixed = functional::attention(
      query, key, value, mask, {.causal = causal_, .dropout = dropout_, .training = training()});
  return {sublayer("out_proj")(functional::merge_heads(mixed))};
}

TransformerEncoderLayer::TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead,
                                                 std::int64_t dim_feedforward,
                                                 const TransformerEncoderLayerOptions& options)
    : Layer("TransformerEncoderLayer"), normalize_before_(options.normalize_before) {
  add_sublayer("self_attn",
               MultiHeadAttention(d_model, nhead,
                                  {.dropout = options.attn_dropout.value_or(options.dropout),
                                   .causal = options.causal,
                                   .linear = options.linear}));
  add_linear(*this, "linear1", d_model, dim_feedforward, options.linear);
  add_sublayer("activation", options.activation.defined() ? options.activation : ReLU());
  add_sublayer("dropout", Dropout(options.act_dropout.value_or(options.dropout)));
  add_linear(*this, "linear2", dim_feedforward, d_model, options.linear);
  add_sublayer("norm1", LayerNorm(d_model, {.epsilon = options.layer_norm_eps}));
  add_sublayer("norm2", LayerNorm(d_model, {.epsilon = options.layer_norm_eps}));
  add_sublayer("dropout1", Dropout(options.dropout));
  add_sublayer("dropout2", Dropout(options.dropout));
}

Variables TransformerEncoderLayer::forward_all(const Variables& inputs) const {
  const Variables given = expect_inputs(inputs, 1, 2);
  const auto before = [&](const char* norm, const Variable& x) {
    return normalize_before_ ? sublayer(norm)(x) : x;
  };
  const auto after = [&](const char* norm, const Variable& x) {
    return normalize_before_ ? x : sublayer(norm)(x);
  };
  Variable x = given[0];
  Variable branch = sublayer("self_attn")->call({before("norm1", x), {}, {}, given[1]}).at(0);
  x = after("norm1", x + sublayer("dropout1")(branch));
  branch = before("norm2", x);
  for (const char* name : {"linear1", "activation", "dropout", "linear2", "dropout2"}) {
    branch = sublayer(name)(branch);
  }
  return {after("norm2", x + branch)};
}

}  // namespace oarlock::nn

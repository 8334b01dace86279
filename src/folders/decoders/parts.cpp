#include "folders/decoders/parts.h"

#include <map>

#include "folders/families/parts.h"

namespace oarlock::folders::decoders {

Pass::Pass(const Tokens& tokens, const Settings& settings, std::int64_t layer)
    : tokens_(tokens),
      settings_(settings),
      layer_(layer),
      wanted_(layer + 1 == settings.sizes.layers ? tokens.wanted : Variable()) {}

Variable Pass::queried(const Variable& x) const {
  if (queries_all()) return x;
  return take_along_axis(x, x.rank() == 2 ? wanted_ : unsqueeze(wanted_, {2}), 1);
}

Variable Pass::attend(const Variable& queries, KeysAndValues added, bool training) const {
  const LayerSettings& layer = settings_.layers[layer_];
  nn::functional::CausalOptions options{.query_indices = wanted_,
                                        .key_ends = tokens_.key_ends,
                                        .window = layer.window,
                                        .dropout = settings_.attention_dropout,
                                        .training = training,
                                        .scale = layer.scale};
  if (tokens_.cache != nullptr) {
    added = tokens_.cache->extend(layer_, added);
    options.query_indices = queried(tokens_.positions);
  } else if (layer.window > 0) {
    options.positions = tokens_.positions;
  }
  return nn::functional::merge_heads(
      nn::functional::causal_attention(queries, added.keys, added.values, options));
}

Projection::Projection(std::int64_t in, std::int64_t out, bool has_bias) : Layer("Projection") {
  add_parameter("weight", {out, in}, nn::initializer::XavierUniform());
  if (has_bias) add_parameter("bias", {out}, nn::initializer::Constant());
}

Variable Projection::forward(const Variable& x) const {
  const Variable product = matmul(x, parameter("weight"), false, true);
  const Parameter bias = parameter("bias");
  return bias.defined() ? product + bias : product;
}

void add_head(const Decoder& decoder, const Settings& settings, const nn::Layer& embedding) {
  const Projection head(settings.sizes.width, settings.sizes.vocabulary, false);
  if (settings.is_head_tied) head.add_parameter("weight", embedding.parameter("weight"));
  decoder.add_sublayer("lm_head", head);
}

RotaryAttention::RotaryAttention(const Settings& settings, const MakeNorm& norm)
    : Layer("RotaryAttention"), head_depth_(settings.sizes.head_depth) {
  const DecoderSizes& sizes = settings.sizes;
  const std::int64_t query_width = sizes.heads * head_depth_;
  const std::int64_t key_width = sizes.key_heads * head_depth_;
  add_sublayer("q_proj", Projection(sizes.width, query_width, settings.has_qkv_bias));
  add_sublayer("k_proj", Projection(sizes.width, key_width, settings.has_qkv_bias));
  add_sublayer("v_proj", Projection(sizes.width, key_width, settings.has_qkv_bias));
  add_sublayer("o_proj", Projection(query_width, sizes.width, settings.has_output_bias));
  if (!settings.has_head_norms) return;
  add_sublayer("q_norm", norm(head_depth_));
  add_sublayer("k_norm", norm(head_depth_));
}

Variable RotaryAttention::heads(const char* projection, const char* norm, const Variable& x) const {
  const Variable joined = sublayer(projection)(x);
  const Variable split = reshape(joined, {0, 0, joined.dim(2) / head_depth_, head_depth_});
  const nn::AnyLayer normalize = sublayer(norm);
  return swap_axes(normalize.defined() ? normalize(split) : split, 1, 2);
}

Variable RotaryAttention::attend(const Variable& queried, const Variable& all, const Angles& angles,
                                 const Pass& pass) const {
  using nn::functional::rotary;
  const Variable queries = rotary(heads("q_proj", "q_norm", queried), pass.queried(angles.cos),
                                  pass.queried(angles.sin));
  const Variable keys = rotary(heads("k_proj", "k_norm", all), angles.cos, angles.sin);
  const Variable values = heads("v_proj", "", all);
  return sublayer("o_proj")(pass.attend(queries, {keys, values}, training()));
}

GatedMlp::GatedMlp(const Settings& settings) : Layer("GatedMlp") {
  const DecoderSizes& sizes = settings.sizes;
  add_sublayer("gate_proj", Projection(sizes.width, sizes.hidden_width, settings.has_mlp_bias));
  add_sublayer("up_proj", Projection(sizes.width, sizes.hidden_width, settings.has_mlp_bias));
  add_sublayer("down_proj", Projection(sizes.hidden_width, sizes.width, settings.has_mlp_bias));
  add_sublayer("act_fn", activation(settings.activation));
}

Variable GatedMlp::forward(const Variable& x) const {
  const Variable gate = sublayer("act_fn")(sublayer("gate_proj")(x));
  return sublayer("down_proj")(gate * sublayer("up_proj")(x));
}

RotaryBlock::RotaryBlock(const std::string& kind, const Settings& settings, const MakeNorm& norm)
    : Layer(kind), attention_(add_sublayer("self_attn", RotaryAttention(settings, norm))) {
  add_sublayer("mlp", GatedMlp(settings));
  add_sublayer("input_layernorm", norm(settings.sizes.width));
}

Variable RotaryBlock::attend(const Variable& queried, const Variable& x, const Angles& angles,
                             const Pass& pass) const {
  const nn::AnyLayer norm = sublayer("input_layernorm");
  const Variable all = norm(x);
  // Normalising the queried tokens again costs less than a second gather and its gradient.
  return attention_.attend(pass.queries_all() ? all : norm(queried), all, angles, pass);
}

RotaryDecoder::RotaryDecoder(Settings settings, const nn::AnyLayer& embedding,
                             const MakeBlock& block, const MakeNorm& norm)
    : Decoder(settings.class_name), settings_(std::move(settings)) {
  model_.add_sublayer("embed_tokens", embedding);
  const nn::LayerList layers = model_.add_sublayer("layers", nn::LayerList());
  for (std::int64_t i = 0; i < settings_.sizes.layers; ++i) {
    layers.append(blocks_.emplace_back(block()));
  }
  model_.add_sublayer("norm", norm(settings_.sizes.width));
  add_head(*this, settings_, *embedding);
}

Variable RotaryDecoder::states(const Tokens& tokens) const {
  Variable x = model_.sublayer("embed_tokens")(tokens.ids);
  // Layers that turn alike share their angles.
  std::map<const Rotary*, Angles> angles;
  for (std::int64_t i = 0; i < settings_.sizes.layers; ++i) {
    const bool has_own = settings_.layers[i].window > 0 && settings_.window_rotary.has_value();
    const Rotary* rotary = has_own ? &*settings_.window_rotary : &settings_.rotary;
    if (!angles.contains(rotary)) angles[rotary] = rotary->angles(tokens.positions);
    x = blocks_[i]->run(x, angles[rotary], Pass(tokens, settings_, i));
  }
  return model_.sublayer("norm")(x);
}

}  // namespace oarlock::folders::decoders

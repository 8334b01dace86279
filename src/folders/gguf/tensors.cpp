// The weights under llama.cpp's names, and changed to suit its graphs.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error_context.h"
#include "base/host_tensors.h"
#include "base/quantization.h"
#include "base/text.h"
#include "folders/decoders/stored_weights.h"
#include "folders/gguf/gguf.h"

namespace oarlock::folders::gguf {
namespace {

using decoders::Settings;
using formats::GgufTensor;
using formats::GgufType;

struct Renaming {
  std::string_view own;
  std::string_view stored;
};

constexpr auto kRenamings = std::to_array<Renaming>({
    {"lm_head", "output"},
    {"model.embed_tokens", "token_embd"},
    {"model.norm", "output_norm"},
    {"input_layernorm", "attn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.o_proj", "attn_output"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"post_attention_layernorm", "ffn_norm"},
    {"pre_feedforward_layernorm", "ffn_norm"},
    {"post_feedforward_layernorm", "post_ffw_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"transformer.wte", "token_embd"},
    {"transformer.wpe", "position_embd"},
    {"transformer.ln_f", "output_norm"},
    {"ln_1", "attn_norm"},
    {"attn.c_attn", "attn_qkv"},
    {"attn.c_proj", "attn_output"},
    {"ln_2", "ffn_norm"},
    {"mlp.c_fc", "ffn_up"},
    {"mlp.c_proj", "ffn_down"},
});

/// Where a weight belongs, in llama.cpp's words.
struct Place {
  /// -1 outside the blocks.
  std::int64_t block = -1;
  std::string layer{};
  /// ".weight" or ".bias".
  std::string ending{};

  std::string name() const {
    return (block < 0 ? "" : fmt::format("blk.{}.", block)) + layer + ending;
  }
};

bool is_gemma(const Settings& settings) { return settings.family == "gemma3_text"; }

Place place_of(const std::string& name, const Settings& settings) {
  Place place{.ending = name.substr(name.rfind('.'))};
  std::string layer = name.substr(0, name.rfind('.'));
  if (layer.starts_with("model.layers.") || layer.starts_with("transformer.h.")) {
    const std::size_t number = layer.find_first_of("0123456789");
    place.block = std::stoll(layer.substr(number));
    layer.erase(0, layer.find('.', number) + 1);
  }
  const auto* const renaming = std::ranges::find(kRenamings, layer, &Renaming::own);
  ensure(renaming != kRenamings.end(), "a decoder's weight has no name in GGUF");
  // Llama's norm of this name comes before the MLP, and Gemma's ends the attention.
  const bool ends_attention = is_gemma(settings) && layer == "post_attention_layernorm";
  place.layer = ends_attention ? "post_attention_norm" : renaming->stored;
  return place;
}

/// llama.cpp's Llama turns neighbouring features, so in each head, row j goes to 2j and row
/// j + depth / 2 to 2j + 1.
Tensor with_pairs_adjacent(const Tensor& weight, std::int64_t depth) {
  const Tensor result = Tensor::uninitialized(weight.shape(), float32);
  const std::int64_t rows = weight.shape()[0];
  const std::int64_t columns = weight.size() / rows;
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t feature = row % depth;
    const std::int64_t from = row - feature + feature / 2 + (feature % 2) * (depth / 2);
    std::copy_n(weight.span<const float>().begin() + from * columns, columns,
                result.span<float>().begin() + row * columns);
  }
  return result;
}

/// llama.cpp's scale of the scores is no setting, so the queries make up any difference.
float query_factor(const Settings& settings, std::int64_t block) {
  const DecoderSizes& sizes = settings.sizes;
  // It takes a Gemma of so many layers for the largest one, whose heads are scaled differently.
  constexpr std::int64_t kLargestGemmaLayers = 62;
  const bool is_largest_gemma = is_gemma(settings) && sizes.layers == kLargestGemmaLayers;
  const std::int64_t depth = is_largest_gemma ? sizes.width / sizes.heads : sizes.head_depth;
  return static_cast<float>(settings.layers[block].scale * std::sqrt(static_cast<double>(depth)));
}

bool is_stored_transposed(const Place& place, const Settings& settings, const Ints& shape) {
  return settings.family == "gpt2" && place.block >= 0 && shape.size() == 2;
}

/// `value` is a copy, and may be changed in place.
Tensor adapted(Tensor value, const Place& place, const Settings& settings) {
  if (is_stored_transposed(place, settings, value.shape())) value = transposed(value);
  const bool is_llama = settings.family == "llama" || settings.family == "mistral";
  if (is_llama && (place.layer == "attn_q" || place.layer == "attn_k")) {
    return with_pairs_adjacent(value, settings.sizes.head_depth);
  }
  const std::span<float> elements = value.span<float>();
  if (is_gemma(settings) && place.layer.ends_with("norm")) {
    for (float& element : elements) element += 1;
  }
  if (place.layer == "attn_q_norm" || place.layer == "attn_qkv") {
    const float factor = query_factor(settings, place.block);
    const std::size_t queries = elements.size() / (place.layer == "attn_qkv" ? 3 : 1);
    for (float& element : elements.first(queries)) element *= factor;
  }
  return value;
}

GgufType type_of(const Place& place, const Ints& shape, GgufType wanted) {
  // llama.cpp adds and multiplies these elementwise, which it does only in float32.
  if (shape.size() == 1 || place.layer == "position_embd") return GgufType::f32;
  const bool has_whole_blocks = shape[1] % formats::kGgufBlock == 0;
  return wanted == GgufType::q8_0 && !has_whole_blocks ? GgufType::f16 : wanted;
}

Tensor encoded(const Tensor& value, GgufType type, const std::string& name) {
  if (type == GgufType::f32) return value;
  if (type != GgufType::q8_0) {
    return decoders::narrowed(value, type == GgufType::f16 ? float16 : bfloat16, name);
  }
  return with_context(in_quotes(name, '\''),
                      [&] { return quantized(value, nn::Quantization::int8, 1); });
}

/// What llama.cpp divides each of the default frequencies by.
GgufTensor frequency_divisors(const Settings& settings) {
  const decoders::Rotary& rotary = settings.rotary;
  const auto pairs = std::ssize(rotary.frequencies);
  const Tensor divisors({pairs});
  for (std::int64_t i = 0; i < pairs; ++i) {
    const double usual =
        std::pow(rotary.base, -static_cast<double>(i) / static_cast<double>(pairs));
    divisors.span<float>()[i] = static_cast<float>(usual / rotary.frequencies[i]);
  }
  return {"rope_freqs.weight", {pairs}, GgufType::f32, [divisors] { return divisors; }};
}

}  // namespace

GgufType parse_type(const std::string& dtype) {
  if (dtype.empty() || dtype == "float32" || dtype == "f32") return GgufType::f32;
  if (dtype == "float16" || dtype == "f16") return GgufType::f16;
  if (dtype == "bfloat16" || dtype == "bf16") return GgufType::bf16;
  if (dtype == "q8_0" || dtype == "Q8_0") return GgufType::q8_0;
  fail("the dtype is float32 (f32), float16 (f16), bfloat16 (bf16) or for GGUF q8_0, not {}",
       in_quotes(dtype, '\''));
}

std::vector<GgufTensor> tensors_of(const formats::TensorSources& weights, const Settings& settings,
                                   GgufType type) {
  std::vector<GgufTensor> tensors;
  if (settings.rotary.type == "llama3") tensors.push_back(frequency_divisors(settings));
  for (const auto& weight : weights) {
    const Place place = place_of(weight.first, settings);
    Ints shape = weight.second.shape;
    if (is_stored_transposed(place, settings, shape)) std::ranges::reverse(shape);
    const GgufType stored = type_of(place, shape, type);
    const auto read = [weight, place, stored, &settings] {
      return encoded(adapted(weight.second.read(), place, settings), stored, weight.first);
    };
    tensors.push_back({place.name(), shape, stored, read});
  }
  return tensors;
}

}  // namespace oarlock::folders::gguf

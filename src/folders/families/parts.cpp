#include "folders/families/parts.h"

#include "base/error.h"

namespace oarlock::folders {

std::string activation_name(const Config& config, const std::string& key,
                            const std::string& fallback) {
  std::string name = config.text(key, fallback);
  if (name == "gelu_new") return "gelu_pytorch_tanh";
  if (name == "swish") return "silu";
  if (name == "gelu" || name == "gelu_pytorch_tanh" || name == "relu" || name == "silu")
    return name;
  config.refuse(key, "Oarlock builds only gelu, gelu_new, gelu_pytorch_tanh, relu, silu and swish");
}

nn::Lambda activation(const std::string& name) {
  if (name == "relu") return nn::ReLU();
  if (name == "silu") return nn::Silu();
  return nn::GELU(name != "gelu");
}

nn::Lambda activation(const Config& config, const std::string& key, const std::string& fallback) {
  return activation(activation_name(config, key, fallback));
}

std::int64_t head_count(const Config& config, const std::string& key, std::int64_t fallback,
                        std::int64_t width) {
  const std::int64_t heads = config.size(key, fallback);
  if (width % heads != 0) config.refuse(key, fmt::format("it must divide the width, {}", width));
  if (config.size("head_dim", width / heads) != width / heads) {
    config.refuse("head_dim", "Oarlock builds only heads that share the width between them");
  }
  return heads;
}

std::int64_t mlp_width(const Config& config, std::int64_t width) {
  const double size = static_cast<double>(width) * config.positive("mlp_ratio", 4);
  if (size < 1 || size > kLargestSize) {
    config.refuse("mlp_ratio", fmt::format("it must give a size from 1 to {}", kLargestSize));
  }
  return static_cast<std::int64_t>(size);
}

Names add_steps(const nn::Layer& owner, const nn::NamedLayers& layers) {
  Names steps;
  for (const auto& [name, layer] : layers) {
    owner.add_sublayer(name, layer);
    steps.push_back(name);
  }
  return steps;
}

Variable run_steps(const nn::Layer& owner, const Names& steps, Variable x) {
  for (const std::string& name : steps) x = owner.sublayer(name)(x);
  return x;
}

Chain::Chain(const nn::NamedLayers& layers) : Layer("Chain") { add_steps(*this, layers); }

Variable Chain::forward(const Variable& x) const {
  Variable result = x;
  for (const auto& child : named_children()) result = child.second(result);
  return result;
}

Attention::Attention(std::int64_t heads, double dropout)
    : Layer("Attention"), heads_(heads), dropout_(dropout) {}

Variables Attention::forward_all(const Variables& inputs) const {
  const Variables given = expect_inputs(inputs, 3, 4);
  const Variable query = nn::functional::split_heads(given[0], heads_);
  const Variable key = nn::functional::split_heads(given[1], heads_);
  const Variable value = nn::functional::split_heads(given[2], heads_);
  const Operand mask = given[3].defined() ? Operand(given[3]) : Operand();
  return {nn::functional::merge_heads(nn::functional::attention(
      query, key, value, mask, {.dropout = dropout_, .training = training()}))};
}

SelfAttention::SelfAttention(std::int64_t width, std::int64_t heads, double dropout, bool bias)
    : Layer("SelfAttention") {
  for (const char* name : {"query", "key", "value"}) {
    add_sublayer(name, nn::Linear(width, width, {.bias = bias}));
  }
  add_sublayer("attend", Attention(heads, dropout));
}

Variables SelfAttention::forward_all(const Variables& inputs) const {
  const Variables given = expect_inputs(inputs, 1, 2);
  const Variable& x = given[0];
  return sublayer("attend")->call(
      {sublayer("query")(x), sublayer("key")(x), sublayer("value")(x), given[1]});
}

nn::Lambda FirstToken() {
  return {"FirstToken", [](const Variable& x) { return select(x, 1, 0); }};
}

std::vector<InputSpec> token_inputs(const Names& names) {
  std::vector<InputSpec> inputs;
  for (const std::string& name : names) inputs.push_back({name, {"batch", "length"}, int64});
  return inputs;
}

Variable key_mask(const Variable& attention_mask) {
  return unsqueeze(cast(attention_mask, boolean), {1, 2});
}

std::optional<std::int64_t> padding_id(const Config& config, std::int64_t fallback,
                                       std::int64_t rows) {
  if (config.is_null("pad_token_id")) return {};
  return config.integer("pad_token_id", fallback, 0, rows - 1);
}

TokenEmbedding::TokenEmbedding(std::int64_t rows, std::int64_t width,
                               std::optional<std::int64_t> padding)
    : Embedding(rows, width), padding_(padding) {}

Variable TokenEmbedding::forward(const Variable& ids) const {
  const Variable rows = Embedding::forward(ids);
  return padding_ ? where(unsqueeze(equal(ids, *padding_), {-1}), detach(rows), rows) : rows;
}

std::vector<InputSpec> image_input(std::int64_t channels, const Dim& height, const Dim& width) {
  return {{"pixel_values", {"batch", channels, height, width}}};
}

Ints patch_grid(const Config& config, const std::string& key, const Ints& image,
                const Ints& patch) {
  const Ints grid = {image[0] / patch[0], image[1] / patch[1]};
  if (grid[0] == 0 || grid[1] == 0) config.refuse(key, "an image must hold at least one patch");
  return grid;
}

Variable image_tokens(const Parameter& class_token, const Variable& patches) {
  return concat({broadcast_to(class_token, {patches.dim(0), 1, patches.dim(1)}),
                 swap_axes(flatten(patches, 2), 1, 2)},
                1);
}

nn::Lambda GlobalAveragePool() {
  return {"GlobalAveragePool", [](const Variable& x) { return mean(x, {2, 3}); }};
}

Variable StoredBatchNorm::forward(const Variable& x) const {
  if (updates_) return BatchNorm::forward(x);
  return nn::functional::batch_norm(x, parameter("_mean"), parameter("_variance"),
                                    parameter("weight"), parameter("bias"), {.training = false});
}

LayerScale::LayerScale(const std::string& name, std::int64_t width)
    : Layer("LayerScale"), scale_(add_parameter(name, {width}, nn::initializer::Constant(1))) {}

ResidualBlock::ResidualBlock(const nn::NamedLayers& branch, const std::string& shortcut_name,
                             const nn::AnyLayer& shortcut, const nn::AnyLayer& activation)
    : Layer("ResidualBlock"), branch_(add_steps(*this, branch)) {
  if (shortcut.defined()) shortcut_ = add_steps(*this, {{shortcut_name, shortcut}});
  add_sublayer("activation", activation);
}

Variable ResidualBlock::forward(const Variable& x) const {
  const Variable residual = run_steps(*this, branch_, x);
  return sublayer("activation")(residual + run_steps(*this, shortcut_, x));
}

}  // namespace oarlock::folders

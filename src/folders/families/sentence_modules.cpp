#include "folders/families/sentence_modules.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/error.h"
#include "folders/families/parts.h"

namespace oarlock::folders {
namespace {

// Each takes the hidden states [batch, length, width] and a float mask [batch, length, 1]. Texts
// are padded on the right.

Variable total_weight(const Variable& weights) { return maximum(sum(weights, {1}), 1e-9); }

Variable first_token(const Variable& x, const Variable& /*mask*/) { return select(x, 1, 0); }

Variable max_of_tokens(const Variable& x, const Variable& mask) {
  return amax(where(mask > 0, x, std::numeric_limits<float>::lowest()), {1});
}

Variable mean_of_tokens(const Variable& x, const Variable& mask) {
  return sum(x * mask, {1}) / total_weight(mask);
}

Variable sum_over_root_of_length(const Variable& x, const Variable& mask) {
  return sum(x * mask, {1}) / sqrt(total_weight(mask));
}

Variable positions_from_one(const Variable& x) {
  return unsqueeze(arange(x.dim(1), float32) + 1, {-1});
}

Variable mean_weighted_by_position(const Variable& x, const Variable& mask) {
  return mean_of_tokens(x, mask * positions_from_one(x));
}

Variable last_token(const Variable& x, const Variable& mask) {
  const Variable is_last = equal(positions_from_one(x), sum(mask, {1}, true));
  return sum(where(is_last, x, 0), {1});
}

struct Mode {
  const char* name;
  /// The flag that older versions wrote instead. Their modes are joined in this table's order.
  const char* flag;
  Variable (*pool)(const Variable& x, const Variable& mask);
};

constexpr auto kModes = std::to_array<Mode>({
    {"cls", "pooling_mode_cls_token", first_token},
    {"max", "pooling_mode_max_tokens", max_of_tokens},
    {"mean", "pooling_mode_mean_tokens", mean_of_tokens},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", sum_over_root_of_length},
    {"weightedmean", "pooling_mode_weightedmean_tokens", mean_weighted_by_position},
    {"lasttoken", "pooling_mode_lasttoken", last_token},
});

std::vector<Mode> modes_of(const Config& config) {
  // `include_prompt` has no effect, since a prompt is refused.
  Names keys = {"pooling_mode", "embedding_dimension", "word_embedding_dimension",
                "include_prompt"};
  Names names = config.texts("pooling_mode");
  for (const Mode& mode : kModes) {
    keys.emplace_back(mode.flag);
    if (!config.has("pooling_mode") && config.flag(mode.flag, false)) names.emplace_back(mode.name);
  }
  config.expect_only(keys);
  if (names.empty()) names = {"mean"};

  std::vector<Mode> modes;
  for (const std::string& name : names) {
    const auto mode = std::ranges::find(kModes, name, &Mode::name);
    if (mode == kModes.end() || modes.size() == kModes.size()) {
      config.refuse("pooling_mode",
                    "Oarlock builds only cls, max, mean, mean_sqrt_len_tokens, weightedmean and "
                    "lasttoken, each at most once");
    }
    modes.push_back(*mode);
  }
  return modes;
}

void expect_sentence_embeddings(const Config& config) {
  config.choice("module_input_name", {"sentence_embedding"});
  config.choice("module_output_name", {"sentence_embedding"});
}

nn::Lambda torch_activation(const Config& config) {
  const std::string path = config.text("activation_function", "torch.nn.Tanh");
  const std::string name = path.starts_with("torch.nn.") ? path.substr(path.rfind('.') + 1) : "";
  if (name == "Identity") return nn::Identity();
  if (name == "Tanh") return nn::Tanh();
  if (name == "ReLU") return nn::ReLU();
  if (name == "GELU") return nn::GELU();
  if (name == "Sigmoid") return nn::Sigmoid();
  config.refuse("activation_function",
                "Oarlock builds only Identity, Tanh, ReLU, GELU and Sigmoid");
}

class SentenceEncoder : public nn::Layer {
 public:
  explicit SentenceEncoder(const nn::NamedLayers& modules)
      : Layer("SentenceTransformer"), steps_(add_steps(*this, modules)) {}

  Variables forward_all(const Variables& inputs) const override {
    const Variable hidden = sublayer(steps_[0])->call(inputs).front();
    const Variable pooled = sublayer(steps_[1])(hidden, inputs[1]);
    return {run_steps(*this, {steps_.begin() + 2, steps_.end()}, pooled)};
  }

 private:
  Names steps_;
};

}  // namespace

SentenceModule pooling_module(const Config& config, std::int64_t width) {
  const std::vector<Mode> modes = modes_of(config);
  const auto pool = [modes](const Variable& x, const Variable& attention_mask) {
    const Variable mask = unsqueeze(cast(attention_mask, float32), {-1});
    Variables parts;
    for (const Mode& mode : modes) parts.push_back(mode.pool(x, mask));
    return parts.size() == 1 ? parts.front() : concat(parts, 1);
  };
  return {nn::Lambda("Pooling", pool), width * std::ssize(modes)};
}

SentenceModule dense_module(const Config& config, std::int64_t width) {
  config.expect_only({"in_features", "out_features", "bias", "activation_function", "use_residual",
                      "module_input_name", "module_output_name"});
  config.expect_off({"use_residual"});
  expect_sentence_embeddings(config);
  if (config.size("in_features", 0) != width) {
    config.refuse("in_features", fmt::format("the module before it gives {}", width));
  }
  const std::int64_t outputs = config.size("out_features", 0);
  return {Chain({{"linear", nn::Linear(width, outputs, {.bias = config.flag("bias", true)})},
                 {"activation_function", torch_activation(config)}}),
          outputs};
}

SentenceModule normalize_module(const Config& config, std::int64_t width) {
  expect_sentence_embeddings(config);
  const auto normalize = [](const Variable& x) { return nn::functional::normalize(x); };
  return {nn::Lambda("Normalize", normalize), width};
}

nn::AnyLayer sentence_encoder(const nn::NamedLayers& modules) { return SentenceEncoder(modules); }

}  // namespace oarlock::folders

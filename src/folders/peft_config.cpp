#include "folders/peft_config.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "data/text/pattern.h"
#include "data/unicode.h"

namespace oarlock::folders {
namespace {

using Matcher = std::function<bool(const std::string& name)>;

/// For whole names. PCRE2 reads Python's syntax, and bounds its own work.
Matcher regex_in(const Config& config, const std::string& key, const std::string& expression) {
  io::tokenization::Pattern pattern;
  try {
    pattern = io::tokenization::pcre2_pattern("\\A(?:" + expression + ")\\z");
  } catch (const Error& error) {
    config.refuse(key, fmt::format("that is no regular expression: {}", error.what()));
  }
  return [pattern, config, key](const std::string& name) {
    std::vector<io::tokenization::Range> matches;
    try {
      if (io::valid_utf8_bytes(name) == name.size()) pattern(name, matches);
    } catch (const Error&) {
      config.refuse(key, "that backtracks too far");
    }
    return !matches.empty();
  };
}

std::string escaped(const std::string& name) {
  std::string text;
  for (const char letter : name) {
    if (std::string_view(R"(\.^$*+?()[]{}|)").find(letter) != std::string_view::npos) text += '\\';
    text += letter;
  }
  return text;
}

bool ends_in(const std::string& name, const Names& endings) {
  return std::ranges::any_of(endings, [&](const std::string& ending) {
    return name.ends_with(ending) &&
           (name.size() == ending.size() || name[name.size() - ending.size() - 1] == '.');
  });
}

bool is_text(const Config& config, const std::string& key) {
  return config.has(key) && config.json().at(key).is_string();
}

/// One regular expression, or a list of name endings.
Matcher modules_in(const Config& config, const std::string& key) {
  if (is_text(config, key)) return regex_in(config, key, config.text(key));
  return [endings = config.texts(key)](const std::string& name) { return ends_in(name, endings); };
}

/// Whether a layer lies in one of the blocks that `layers_to_transform` numbers.
Matcher blocks_in(const Config& config) {
  const std::string key = "layers_to_transform";
  if (!config.has(key) || config.json().at(key).empty())
    return [](const std::string&) { return true; };
  if (is_text(config, "target_modules")) config.refuse(key, "'target_modules' is no list");
  std::string numbers;
  for (const Json& number : config.json().at(key)) {
    if (!number.is_number_unsigned()) config.refuse(key, "it must list whole numbers");
    numbers += (numbers.empty() ? "" : "|") + number.dump();
  }
  // Only the first number after such a name counts, hence the atomic group.
  std::string starts;
  for (const std::string& name : config.texts("layers_pattern")) {
    if (!name.empty())
      starts += fmt::format(R"({}(?:.*?\.)??{}\.(?=\d+\.))", starts.empty() ? "" : "|", name);
  }
  if (starts.empty()) starts = R"(.*?\.[^.]*\.(?=\d+\.))";
  return regex_in(config, "layers_pattern", fmt::format(R"((?>{})(?:{})\..*)", starts, numbers));
}

/// `rank_pattern` or `alpha_pattern`: the values that replace `r` or `lora_alpha` in some layers.
class Exceptions {
 public:
  Exceptions(const Config& config, const std::string& key)
      : config_(config), key_(key), values_(config.part(key)) {
    for (const auto& item : values_.json().items())
      patterns_.emplace_back(item.key(), regex_in(config, key, R"((.*\.)?()" + item.key() + ")"));
  }

  const Config& values() const { return values_; }

  std::optional<std::string> key_for(const std::string& layer) const {
    std::optional<std::string> found;
    for (const auto& [pattern, matches] : patterns_) {
      if (!matches(layer)) continue;
      // PEFT takes the first in the file, but sorts them when it writes one, so either may be
      // meant.
      if (found && values_.json().at(*found) != values_.json().at(pattern))
        config_.refuse(key_, fmt::format("two of its patterns match {}", in_quotes(layer, '\'')));
      found = pattern;
    }
    return found;
  }

 private:
  Config config_;
  std::string key_;
  Config values_;
  std::vector<std::pair<std::string, Matcher>> patterns_;
};

/// Each name under which the network has weights, with the outer ones first.
std::set<std::string> layer_paths(const nn::Layer& network) {
  std::set<std::string> names;
  for (const auto& entry : nn::base_state(network)) {
    const std::string& name = entry.first;
    for (auto dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1))
      names.insert(name.substr(0, dot));
    names.insert(name);
  }
  return names;
}

bool means_all_linear(const Config& config) {
  std::string text = is_text(config, "target_modules") ? config.text("target_modules") : "";
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text == "all-linear";
}

Json as_number(double value) {
  return value == std::trunc(value) && value < 1e15 ? Json(std::llround(value)) : Json(value);
}

/// A list of names, unless one of them is also the ending of a layer that is no target.
Json targets_of(const Names& names, const nn::Layer& network, const ModuleNames& module_name) {
  const bool takes_others = std::ranges::any_of(layer_paths(network), [&](const std::string& own) {
    const std::string name = module_name(own);
    return ends_in(name, names) && std::ranges::count(names, name) == 0;
  });
  if (!takes_others) return names;
  std::string expression;
  for (const std::string& name : names)
    expression += (expression.empty() ? "" : "|") + escaped(name);
  return expression;
}

}  // namespace

void expect_plain_lora(const Config& config) {
  static const std::set<std::string> followed = {"peft_type",
                                                 "r",
                                                 "lora_alpha",
                                                 "lora_dropout",
                                                 "use_rslora",
                                                 "target_modules",
                                                 "exclude_modules",
                                                 "modules_to_save",
                                                 "rank_pattern",
                                                 "alpha_pattern",
                                                 "layers_to_transform",
                                                 "layers_pattern",
                                                 "bias",
                                                 "init_lora_weights",
                                                 "task_type"};
  // A and B have the same layout whatever `fan_in_fan_out` says. The others describe the file, its
  // first values, or a method that is off.
  static const std::set<std::string> without_effect = {
      "fan_in_fan_out", "base_model_name_or_path", "revision",       "auto_mapping",
      "peft_version",   "inference_mode",          "runtime_config", "eva_config",
      "megatron_core",  "qalora_group_size"};
  config.choice("peft_type", {"LORA"});
  config.choice("bias", {"none"});
  // PiSSA, OLoRA, LoftQ and their like also change the base model's weights.
  if (is_text(config, "init_lora_weights"))
    config.choice("init_lora_weights", {"gaussian", "eva", "orthogonal"});
  for (const auto& item : config.json().items()) {
    if (followed.contains(item.key()) || without_effect.contains(item.key())) continue;
    if (item.value().is_number()) config.refuse(item.key(), "Oarlock does not build that setting");
    config.expect_off({item.key()});
  }
  if (!config.has("target_modules")) config.refuse("target_modules", "it must name the layers");
}

nn::AdapterSpec adapter_in(const Config& config, const nn::Layer& network,
                           const std::vector<nn::LinearLayer>& layers,
                           const ModuleNames& module_name) {
  expect_plain_lora(config);
  nn::AdapterSpec spec{.dropout = config.probability("lora_dropout", 0),
                       .rslora = config.flag("use_rslora", false)};
  Names saved = config.texts("modules_to_save");
  // For these tasks PEFT adds the head, and its older releases do not say so.
  if (config.text("task_type") == "SEQ_CLS" || config.text("task_type") == "TOKEN_CLS")
    saved.insert(saved.end(), {"classifier", "score"});
  for (const std::string& name : layer_paths(network)) {
    if (ends_in(module_name(name), saved) && !nn::lies_in(name, spec.whole))
      spec.whole.push_back(name);
  }

  const bool takes_all = means_all_linear(config);
  const Matcher is_named = modules_in(config, "target_modules");
  const Names listed = is_text(config, "target_modules") ? Names() : config.texts("target_modules");
  const Matcher is_in_block = blocks_in(config);
  const Matcher is_excluded = modules_in(config, "exclude_modules");
  const Exceptions ranks(config, "rank_pattern");
  const Exceptions alphas(config, "alpha_pattern");
  for (const nn::LinearLayer& layer : layers) {
    const std::string name = module_name(layer.name);
    const bool is_target =
        takes_all ? !layer.is_head
                  : std::ranges::count(listed, name) > 0 || (is_named(name) && is_in_block(name));
    if (!is_target || is_excluded(name) || nn::lies_in(layer.name, spec.whole)) continue;
    const auto rank = ranks.key_for(name);
    const auto alpha = alphas.key_for(name);
    spec.targets.push_back(
        {layer.name, rank ? ranks.values().size(*rank, 0) : config.size("r", 8),
         alpha ? alphas.values().positive(*alpha, 8) : config.positive("lora_alpha", 8)});
  }
  if (spec.targets.empty())
    config.refuse("target_modules", "that leaves none of this model's linear layers to adapt");
  return spec;
}

Json config_of(const nn::AdapterSpec& spec, const nn::Layer& network,
               const ModuleNames& module_name) {
  const nn::AdapterSpec::Target& usual = spec.targets.front();
  Json config = {{"peft_type", "LORA"},
                 {"r", usual.rank},
                 {"lora_alpha", as_number(usual.alpha)},
                 {"lora_dropout", spec.dropout},
                 {"use_rslora", spec.rslora},
                 {"bias", "none"},
                 {"rank_pattern", Json::object()},
                 {"alpha_pattern", Json::object()},
                 {"modules_to_save", nullptr}};
  Names names;
  for (const auto& [layer, rank, alpha] : spec.targets) {
    names.push_back(module_name(layer));
    const std::string only_this = "^" + escaped(names.back());
    if (rank != usual.rank) config["rank_pattern"][only_this] = rank;
    if (alpha != usual.alpha) config["alpha_pattern"][only_this] = as_number(alpha);
  }
  config["target_modules"] = targets_of(names, network, module_name);
  for (const std::string& layer : spec.whole)
    config["modules_to_save"].push_back(module_name(layer));
  return config;
}

}  // namespace oarlock::folders

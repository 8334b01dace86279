#include "folders/weights.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/host_tensors.h"
#include "base/joined.h"
#include "base/text.h"
#include "folders/weight_files.h"
#include "formats/tensor_source.h"
#include "nn/adapter.h"

namespace oarlock::folders {
namespace {

namespace fs = std::filesystem;

struct Spelling {
  std::string_view stored;
  std::string_view own;
};

constexpr auto kStatistics =
    std::to_array<Spelling>({{".running_mean", "._mean"}, {".running_var", "._variance"}});
/// The first BERT checkpoints have these, and they are never written.
constexpr auto kLegacyNorms = std::to_array<Spelling>(
    {{"LayerNorm.gamma", "LayerNorm.weight"}, {"LayerNorm.beta", "LayerNorm.bias"}});

std::string with_ending(std::string name, std::string_view from, std::string_view to) {
  if (name.ends_with(from)) name.replace(name.size() - from.size(), from.size(), to);
  return name;
}

std::string own_name(std::string name) {
  for (const auto& spellings : {kStatistics, kLegacyNorms}) {
    for (const auto& [stored, own] : spellings) name = with_ending(name, stored, own);
  }
  return name;
}

std::string stored_name(std::string name) {
  for (const auto& [stored, own] : kStatistics) name = with_ending(name, own, stored);
  return name;
}

std::string cited(const Names& names) {
  return first_few_joined(
      names, 3, [](const std::string& name) { return in_quotes(stored_name(name), '\''); });
}

/// Constants that older versions of Transformers stored.
bool is_buffer(const std::string& name) {
  return name.ends_with("embeddings.position_ids") || name.ends_with("embeddings.token_type_ids");
}

/// A base model's pooler, which its classifier may lack.
bool is_pooler(const std::string& name) { return name.find(".pooler.dense.") != std::string::npos; }

/// What the origin loads, but only pretraining uses.
bool is_idle(const std::string& name) {
  return name.ends_with(".num_batches_tracked") || name.ends_with("embeddings.mask_token");
}

/// Each value is copied only when it is written, so saving never needs twice the model.
formats::TensorSources in_torch_layout(const nn::Layer& network) {
  formats::TensorSources values;
  for (const auto& entry : nn::base_state(network)) {
    const Parameter weight = entry.second;
    values[entry.first] = {weight.shape(), float32, [weight] { return nn::merged_value(weight); }};
  }
  for (const auto& [name, layer] : network.named_sublayers()) {
    if (layer->kind() != "Linear") continue;
    formats::TensorSource& matrix = values.at(name + ".weight");
    std::ranges::reverse(matrix.shape);
    matrix.read = [read = matrix.read] { return transposed(read()); };
  }
  return values;
}

}  // namespace

Weights::Weights(const fs::path& folder, const Description& description)
    : base_prefix_(description.base_model.empty() ? "" : description.base_model + "."),
      modules_(description.modules) {
  const auto add = [&](const std::string& prefix, const Checkpoint& file) {
    for (const auto& [key, tensor] : file.tensors) {
      if (!unused_.emplace(own_name(prefix + key), tensor).second) {
        fail("it has {} twice", cited({own_name(prefix + key)}));
      }
    }
  };
  const Checkpoint main = map_weight_files(folder);
  const bool is_base_model = std::ranges::none_of(
      main.tensors, [&](const auto& item) { return item.first.starts_with(base_prefix_); });
  add(is_base_model ? base_prefix_ : "", main);
  metadata_ = main.metadata;
  for (const auto& [name, path] : modules_) {
    drop(name);
    const std::string prefix = name + ".";
    const bool is_head = description.architecture.classifier_name.starts_with(prefix);
    if (!is_head || description.head.outputs > 0) add(prefix, map_weight_files(folder / path));
  }
}

void Weights::drop(const std::string& layer_name) {
  std::erase_if(unused_,
                [&](const auto& item) { return item.first.starts_with(layer_name + "."); });
}

Names Weights::load(const nn::Layer& network) {
  Checkpoint taken;
  Names missing;
  for (const auto& entry : network.named_state()) {
    if (!taken.tensors.insert(unused_.extract(entry.first)).inserted)
      missing.push_back(entry.first);
  }
  if (!missing.empty()) fail("its weights lack {}, which its settings call for", cited(missing));

  Names other_heads;
  Names unexpected;
  for (const auto& item : unused_) {
    const std::string& name = item.first;
    if (is_buffer(name) || is_pooler(name) || is_idle(name)) continue;
    const bool is_body =
        name.starts_with(base_prefix_) || modules_.contains(name.substr(0, name.find('.')));
    (is_body ? unexpected : other_heads).push_back(name);
  }
  if (!unexpected.empty()) {
    fail("its weights have {}, for which its settings have no layer", cited(unexpected));
  }
  std::erase_if(unused_,
                [](const auto& item) { return !is_pooler(item.first) && !is_idle(item.first); });
  // Copies, so that the files need not stay mapped.
  for (auto& [name, tensor] : unused_) {
    tensor = is_floating(tensor.dtype()) ? tensor.converted(float32).clone() : tensor.clone();
  }

  load_weights(network, taken, {.layout = WeightLayout::torch});
  return other_heads;
}

std::pair<std::string, std::string> Weights::place_of(const std::string& name,
                                                      bool as_base_model) const {
  const auto module = modules_.find(name.substr(0, name.find('.')));
  if (module != modules_.end()) return {module->second + "/" + kWeightsFile, module->first + "."};
  return {kWeightsFile, as_base_model ? base_prefix_ : ""};
}

Names Weights::files_for(const nn::Layer& network) const {
  std::set<std::string> files;
  for (const auto& entry : network.named_state()) files.insert(place_of(entry.first, false).first);
  return {files.begin(), files.end()};
}

void Weights::write(const nn::Layer& network, bool as_base_model, const Metadata& metadata,
                    const fs::path& folder) const {
  formats::TensorSources values = in_torch_layout(network);
  for (const auto& item : formats::sources_of(unused_)) {
    if (as_base_model || !is_pooler(item.first)) values.insert(item);
  }
  std::map<std::string, formats::TensorSources> files;
  for (const auto& [name, value] : values) {
    const auto [file, prefix] = place_of(name, as_base_model);
    files[file][stored_name(name.substr(prefix.size()))] = value;
  }
  const Metadata tag = {{"format", "pt"}};
  for (const auto& [file, tensors] : files) {
    formats::write_safetensors(tensors, file == kWeightsFile ? metadata : tag, folder / file);
  }
}

}  // namespace oarlock::folders

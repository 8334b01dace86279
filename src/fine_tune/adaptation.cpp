#include "fine_tune/adaptation.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "fine_tune/metadata.h"
#include "folders/peft_config.h"

namespace oarlock::fine_tune {
namespace {

/// In a checkpoint's metadata: the adapter's settings, as PEFT would store them.
constexpr const char* kAdapterKey = "adapter";

/// None if all weights are random, since then none is newer than another.
nn::LayerNames new_layers(const Network& network, const FrozenBase& base) {
  nn::LayerNames layers;
  if (network.body.stored.empty()) return layers;
  for (const nn::WeightPlace& place : nn::weight_places(*network.trained)) {
    if (!base.is_from_files(place.name) && !nn::lies_in(place.name, layers))
      layers.push_back(place.name.substr(0, place.name.rfind('.')));
  }
  return layers;
}

/// What `saved` has in the place of `own`, or "".
std::string difference(const nn::AdapterSpec& saved, const nn::AdapterSpec& own) {
  const auto instead = [](const char* flag, auto was, auto is) {
    return fmt::format("{} {}, and not {}", flag, was, is);
  };
  if (!std::ranges::equal(saved.targets, own.targets, {}, &nn::AdapterSpec::Target::layer,
                          &nn::AdapterSpec::Target::layer))
    return "an adapter on other layers (--lora-targets)";
  const auto [was, is] = std::ranges::mismatch(saved.targets, own.targets);
  if (was != saved.targets.end()) {
    return was->rank != is->rank ? instead("--lora", was->rank, is->rank)
                                 : instead("--lora-alpha", was->alpha, is->alpha);
  }
  if (saved.dropout != own.dropout) return instead("--lora-dropout", saved.dropout, own.dropout);
  if (saved.rslora != own.rslora) return saved.rslora ? "--rslora" : "no --rslora";
  return "";
}

}  // namespace

Adaptation::Adaptation(const Options& options, const Checkpoint& weights) : lora_(options.lora) {
  if (describes_data(weights)) saved_config_ = text_at(weights.metadata, kAdapterKey);
  if (options.lora && !options.adapter.empty())
    throw UsageError("--adapter brings its own settings, so leave out --lora");
  if (!options.adapter.empty() && is_in_weights())
    fail("{} has an adapter already, so leave out --adapter", options.weights.string());
  if (is_wanted() && options.update_statistics)
    throw UsageError("an adapter keeps the model's statistics, so leave out --update-statistics");
  if (is_wanted() && !options.trainable.empty())
    throw UsageError("an adapter freezes the model's own values, so leave out --trainable");
  if (options.lora && options.keep_head && !is_in_weights())
    throw UsageError("--lora has no effect without training: name a trained adapter (--adapter)");
  if (!options.adapter.empty()) folder_.emplace(options.adapter);
}

std::vector<std::filesystem::path> Adaptation::files() const {
  return folder_ ? folder_->files() : std::vector<std::filesystem::path>();
}

Checkpoint Adaptation::description(Checkpoint weights) const {
  if (!folder_) return weights;
  weights.tensors.insert(folder_->tensors().begin(), folder_->tensors().end());
  if (folder_->metadata().empty()) return weights;
  return {weights.tensors, folder_->metadata(), WeightLayout::oarlock};
}

nn::AdapterSpec Adaptation::spec_in(const std::string& config) const {
  const std::string name = "the checkpoint's adapter";
  return folders::adapter_in({folders::parse_json(config, name), name}, *network_, adapter_.layers);
}

void Adaptation::apply(const Network& network, const FrozenBase& base,
                       const folders::PeftBase& peft, bool must_be_complete) {
  network_ = network.trained;
  peft_ = peft;
  const nn::LayerNames added = new_layers(network, base);
  if (folder_) {
    adapter_ = folder_->load_into(*network_, network.body.inputs, peft);
    return train_whole(added, must_be_complete);
  }
  adapter_.layers = nn::linear_layers(*network_, network.body.inputs);
  adapter_.spec =
      lora_ ? nn::choose_targets(adapter_.layers, *lora_, added) : spec_in(saved_config_);
  if (is_in_weights()) expect_same({{kAdapterKey, saved_config_}});
  nn::add_adapter(*network_, adapter_);
  train_whole(added, false);
}

void Adaptation::train_whole(const nn::LayerNames& layers, bool must_be_complete) {
  for (const std::string& layer : layers) {
    if (nn::lies_in(layer, adapter_.spec.whole)) continue;
    const bool is_adapted =
        std::ranges::count(adapter_.spec.targets, layer, &nn::AdapterSpec::Target::layer) > 0;
    if (is_adapted || must_be_complete)
      fail("neither the model nor the adapter has the weights of '{}'", layer);
    adapter_.spec.whole.push_back(layer);
    has_untrained_layers_ = true;
    for (const nn::WeightPlace& place : nn::weight_places(*network_)) {
      if (nn::lies_in(place.name, {layer})) place.weight().attr().trainable = true;
    }
  }
}

Metadata Adaptation::metadata() const {
  if (!is_wanted()) return {};
  return {{kAdapterKey, folders::json_text(folders::config_of(adapter_.spec, *network_))}};
}

void Adaptation::expect_same(const Metadata& file) const {
  const std::string config = text_at(file, kAdapterKey);
  std::string other;
  if (config.empty() == is_wanted()) {
    other = is_wanted() ? "no adapter" : "an adapter (--lora)";
  } else if (is_wanted()) {
    other = difference(spec_in(config), adapter_.spec);
  }
  if (!other.empty()) refuse_training_with(other);
}

void Adaptation::save(const std::filesystem::path& path, const Metadata& metadata) const {
  Metadata own = metadata;
  // The folder has its own settings.
  own.erase(kAdapterKey);
  folders::save_peft_folder(*network_, adapter_, peft_, path, own);
}

}  // namespace oarlock::fine_tune

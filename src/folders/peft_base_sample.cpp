#include "folders/peft_base_sample.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "folders/config.h"

namespace oarlock::folders {
namespace {

constexpr std::size_t kSampledLayers = 16;
/// Rounding to bfloat16 moves a weight by at most this share of it.
constexpr double kRounding = 0x1p-8;

const nn::LinearLayer& layer_of(const nn::Adapter& adapter, const std::string& name) {
  return *std::ranges::find(adapter.layers, name, &nn::LinearLayer::name);
}

}  // namespace

std::string base_sample_of(const nn::Adapter& adapter) {
  const auto& targets = adapter.spec.targets;
  Json sample = Json::object();
  for (std::size_t i = 0; i < targets.size(); i += 1 + targets.size() / kSampledLayers) {
    const std::vector<double>& weights = layer_of(adapter, targets[i].layer).first_weights;
    if (!weights.empty()) sample[targets[i].layer] = weights;
  }
  return sample.dump();
}

BaseMatch match_base(const std::string& sample, const nn::Adapter& adapter,
                     const StateDict& factors) {
  const std::string name = "its record of the base model";
  const Config recorded(parse_json(sample, name), name);
  // Sums of squares.
  double size = 0;
  double change = 0;
  double update = 0;
  double rest = 0;
  for (const nn::AdapterSpec::Target& target : adapter.spec.targets) {
    const nn::LinearLayer& layer = layer_of(adapter, target.layer);
    const std::vector<double> trained_on = recorded.numbers(target.layer, {});
    if (trained_on.size() != layer.first_weights.size()) continue;
    const Tensor& a = factors.at(target.layer + ".lora_A.weight");
    const Tensor& b = factors.at(target.layer + ".lora_B.weight");
    for (std::int64_t i = 0; i < std::ssize(trained_on); ++i) {
      double added = 0;
      for (std::int64_t r = 0; r < target.rank; ++r)
        added += adapter.spec.scale_of(target) * b.at(r) * a.at(r * layer.inputs() + i);
      const double moved = layer.first_weights[i] - trained_on[i];
      size += trained_on[i] * trained_on[i];
      change += moved * moved;
      update += added * added;
      rest += (moved - added) * (moved - added);
    }
  }
  if (rest < update / 4) return BaseMatch::has_it_merged;
  return change > kRounding * kRounding * size ? BaseMatch::other : BaseMatch::same_or_unknown;
}

}  // namespace oarlock::folders

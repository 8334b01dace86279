#include "nn/adapter.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <regex>
#include <set>
#include <utility>

#include "base/error.h"
#include "device/cell.h"
#include "ir/builder.h"
#include "ir/graph.h"
#include "ir/slot.h"
#include "nn/state.h"
#include "oarlock/executor.h"
#include "oarlock/nn/common.h"
#include "oarlock/nn/initializer.h"
#include "oarlock/ops.h"
#include "ops/matmul.h"

namespace oarlock::nn {
namespace {

using ir::Access;

constexpr std::int64_t kLargestRank = 4096;

struct Lora final : ir::Overlay {
  Variable over(const Variable& stored) const override {
    const double p = dropout.defined() && dropout->training() ? probability : 0;
    if (!has_inputs_first) return ops::low_rank_sum(stored, b.variable(), a.variable(), scale, p);
    return ops::low_rank_sum(stored, swap_axes(a, 0, 1), swap_axes(b, 0, 1), scale, p);
  }

  Parameter a;
  Parameter b;
  double scale = 1;
  bool has_inputs_first = false;
  double probability = 0;
  /// A sublayer of the network, and so in its mode.
  AnyLayer dropout;
};

const Lora* lora_of(const Parameter& weight) {
  return dynamic_cast<const Lora*>(Access::slot(weight)->overlay.get());
}

std::string without_weight(const std::string& name) {
  constexpr std::string_view kEnding = ".weight";
  return name.ends_with(kEnding) ? name.substr(0, name.size() - kEnding.size()) : name;
}

void expect_in_range(const LoraOptions& options) {
  if (options.rank < 1 || options.rank > kLargestRank)
    fail("the rank of an adapter must be from 1 to {}, not {}", kLargestRank, options.rank);
  if (options.alpha && !(*options.alpha > 0 && std::isfinite(*options.alpha)))
    fail("the alpha of an adapter must be positive, not {}", *options.alpha);
  if (!(options.dropout >= 0 && options.dropout < 1))
    fail("the dropout of an adapter must be at least 0 and below 1, not {}", options.dropout);
}

std::regex parse_targets(const std::string& pattern) {
  try {
    return std::regex(pattern);
  } catch (const std::regex_error& error) {
    fail("'{}' is no regular expression: {}", pattern, error.what());
  }
}

[[noreturn]] void refuse_no_target(const std::vector<LinearLayer>& layers,
                                   const std::string& pattern) {
  if (layers.empty()) fail("LoRA adapts linear layers, but the model has no pretrained one");
  if (pattern.empty()) {
    fail(
        "LoRA adapts each linear layer but the head, and the model has only its head: to adapt "
        "that, name it (--lora-targets {})",
        layers.front().name);
  }
  std::string endings = pattern;
  std::ranges::replace(endings, ',', '|');
  std::erase(endings, ' ');
  fail(
      "'{}' matches the whole name of no linear layer, of '{}' to '{}'; for those that end so, "
      "write "
      "'.*\\.({})'",
      pattern, layers.front().name, layers.back().name, endings);
}

/// Puts a weight of its own, with the same value, in the place of a tied one.
void untie(const WeightPlace& place) {
  const Parameter tied = place.weight();
  tied.initialize();
  const auto slot = std::make_shared<ir::Slot>(ir::Slot{.name = unique_name(tied.name() + ".copy"),
                                                        .shape = tied.shape(),
                                                        .dtype = tied.dtype(),
                                                        .kind = ir::Slot::Kind::weight,
                                                        .attr = tied.attr(),
                                                        .cell = std::make_shared<Cell>()});
  const Parameter own = place.owner.add_parameter(place.member, Access::parameter(slot));
  // A narrow value is never written in place, so the two can share its storage.
  const Tensor stored = stored_value(tied);
  adopt_loaded_value(own, stays_narrow(own, stored.dtype()) ? stored : tied.value());
}

void freeze_with_statistics(const Layer& network) {
  network.freeze();
  for (const auto& entry : network.named_sublayers()) {
    const Layer& layer = *entry.second;
    const bool has_state = std::ranges::any_of(layer.named_state(), [&](const auto& member) {
      return !member.second.is_weight() && layer.parameter(member.first).defined();
    });
    if (has_state) layer.eval();
  }
}

void adapt(const LinearLayer& layer, const AdapterSpec::Target& target, const AdapterSpec& spec) {
  const Parameter weight = layer.place.weight();
  const Layer& owner = layer.place.owner;
  // An imported network holds all its weights itself, under names with dots.
  const std::size_t path = layer.place.name.size() - layer.place.member.size();
  const std::string prefix = (layer.name + ".").substr(path);
  const auto add_matrix = [&](const char* name, const Ints& shape, const Initializer& first) {
    const Parameter matrix =
        create_parameter(shape, weight.dtype(), {.initializer = first}, weight.name() + "." + name);
    return owner.add_sublayer(prefix + name, Layer("LoraMatrix")).add_parameter("weight", matrix);
  };
  const auto lora = std::make_shared<Lora>();
  const double bound = 1 / std::sqrt(static_cast<double>(layer.inputs()));
  lora->a =
      add_matrix("lora_A", {target.rank, layer.inputs()}, initializer::Uniform(-bound, bound));
  lora->b = add_matrix("lora_B", {layer.outputs(), target.rank}, initializer::Constant(0));
  lora->scale = spec.scale_of(target);
  lora->has_inputs_first = layer.has_inputs_first;
  if (spec.dropout > 0) {
    lora->probability = spec.dropout;
    lora->dropout = owner.add_sublayer(prefix + "lora_dropout", Dropout(spec.dropout));
    lora->dropout->train(owner.training());
  }
  Access::slot(weight)->overlay = lora;
}

std::vector<double> first_weights_of(const LinearLayer& layer) {
  constexpr std::int64_t kCount = 32;
  const Tensor stored = stored_value(layer.place.weight());
  std::vector<double> weights;
  if (!stored.defined() || !is_floating(stored.dtype()) || stored.size() == 0) return weights;
  for (std::int64_t i = 0; i < std::min(kCount, layer.inputs()); ++i)
    weights.push_back(stored.at(layer.has_inputs_first ? i * layer.outputs() : i));
  return weights;
}

}  // namespace

double AdapterSpec::scale_of(const Target& target) const {
  const auto rank = static_cast<double>(target.rank);
  return target.alpha / (rslora ? std::sqrt(rank) : rank);
}

std::vector<LinearLayer> linear_layers(const Layer& network, const std::vector<InputSpec>& inputs) {
  if (base_state(network).size() < network.named_state().size())
    fail("the model has an adapter already");
  std::vector<LinearLayer> layers;
  for (const MatrixUse& use : matrix_uses(network, inputs)) {
    if (!use.summed_axis || use.indexed_axis || use.has_other_use) continue;
    layers.push_back(
        {without_weight(use.place.name), use.place, use.summed_axis == 0, use.is_head});
    layers.back().first_weights = first_weights_of(layers.back());
  }
  return layers;
}

bool lies_in(const std::string& name, const LayerNames& layers) {
  return std::ranges::any_of(layers, [&](const std::string& layer) {
    return name.starts_with(layer) && (name.size() == layer.size() || name[layer.size()] == '.');
  });
}

AdapterSpec choose_targets(const std::vector<LinearLayer>& layers, const LoraOptions& options,
                           const LayerNames& whole) {
  expect_in_range(options);
  const std::regex pattern = parse_targets(options.targets);
  const double alpha = options.alpha.value_or(2 * static_cast<double>(options.rank));
  AdapterSpec spec{.dropout = options.dropout, .rslora = options.rslora, .whole = whole};
  std::vector<LinearLayer> frozen;
  for (const LinearLayer& layer : layers) {
    if (lies_in(layer.name, whole)) continue;
    frozen.push_back(layer);
    if (options.targets.empty() ? !layer.is_head : std::regex_match(layer.name, pattern))
      spec.targets.push_back({layer.name, options.rank, alpha});
  }
  if (spec.targets.empty()) refuse_no_target(frozen, options.targets);
  return spec;
}

void add_adapter(const Layer& network, const Adapter& adapter) {
  const AdapterSpec& spec = adapter.spec;
  const std::vector<LinearLayer>& layers = adapter.layers;
  // The new weights own their values, whatever guard the caller is under.
  const Program scratch;
  const ir::BuildScope scope({.main = Access::graph(scratch).shared_from_this()});
  const std::vector<WeightPlace> places = weight_places(network);
  std::map<std::string, int> holders;
  for (const WeightPlace& place : places) ++holders[place.weight().name()];
  const auto make_own = [&](const WeightPlace& place) {
    if (--holders[place.weight().name()] > 0) untie(place);
  };

  freeze_with_statistics(network);
  for (const AdapterSpec::Target& target : spec.targets) {
    const LinearLayer& layer = *std::ranges::find(layers, target.layer, &LinearLayer::name);
    make_own(layer.place);
    adapt(layer, target, spec);
  }
  for (const WeightPlace& place : places) {
    if (!lies_in(place.name, spec.whole)) continue;
    make_own(place);
    place.weight().attr().trainable = true;
  }
}

Adapter add_lora(const Layer& network, const std::vector<InputSpec>& inputs,
                 const LoraOptions& options) {
  Adapter adapter{.layers = linear_layers(network, inputs)};
  adapter.spec = choose_targets(adapter.layers, options);
  add_adapter(network, adapter);
  return adapter;
}

NamedParameters base_state(const Layer& network) {
  NamedParameters state = network.named_state();
  std::set<std::string> added;
  for (const auto& entry : state) {
    if (const Lora* lora = lora_of(entry.second)) added.insert({lora->a.name(), lora->b.name()});
  }
  std::erase_if(state, [&](const auto& entry) { return added.contains(entry.second.name()); });
  return state;
}

Tensor merged_value(const Parameter& weight) {
  if (const auto& cell = Access::slot(weight)->cell; cell && cell->format().is_quantized())
    fail("the model's weights were rounded by quantising: load it without that, and then save it");
  if (lora_of(weight) == nullptr) return weight.value();
  const Program program;
  const ProgramGuard guard(program, Program());
  const Variable sum = weight.variable();
  return Executor().run(program, {}, {sum}).front();
}

struct WithoutAdapter::Removed {
  ir::SlotPtr slot;
  std::shared_ptr<const ir::Overlay> overlay;
};

WithoutAdapter::WithoutAdapter(const Layer& network) {
  for (const Parameter& weight : network.parameters()) {
    const ir::SlotPtr& slot = Access::slot(weight);
    if (slot->overlay) removed_.push_back({slot, std::exchange(slot->overlay, nullptr)});
  }
}

WithoutAdapter::~WithoutAdapter() {
  for (const auto& [slot, overlay] : removed_) slot->overlay = overlay;
}

}  // namespace oarlock::nn

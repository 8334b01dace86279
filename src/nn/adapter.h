#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "nn/matrix_uses.h"
#include "oarlock/nn/lora.h"

/// LoRA for any network. It changes the network in place: whatever reads an adapted weight from
/// then on gets W + scale · B·A, and `matmul` multiplies by that sum without forming it. So layers
/// need only look their weights up by name when they build their ops.
namespace oarlock::nn {

using LayerNames = std::vector<std::string>;

/// A matrix that only products read.
struct LinearLayer {
  /// That of its weight, without ".weight".
  std::string name;
  WeightPlace place;
  /// The weight is [in, out], and not [out, in].
  bool has_inputs_first = false;
  bool is_head = false;
  /// A few of its first output, to recognise the model by. None if it was quantised by then.
  std::vector<double> first_weights{};

  std::int64_t inputs() const { return place.weight().shape()[has_inputs_first ? 0 : 1]; }
  std::int64_t outputs() const { return place.weight().shape()[has_inputs_first ? 1 : 0]; }
};

/// In the order of their weights. `inputs` are what the network's `call` takes.
std::vector<LinearLayer> linear_layers(const Layer& network, const std::vector<InputSpec>& inputs);

/// An adapter apart from its values.
struct AdapterSpec {
  struct Target {
    std::string layer;
    std::int64_t rank = 0;
    double alpha = 0;
    friend bool operator==(const Target&, const Target&) = default;
  };
  std::vector<Target> targets{};
  double dropout = 0;
  bool rslora = false;
  /// The layers whose own weights train, such as a new head.
  LayerNames whole{};

  double scale_of(const Target& target) const;
};

/// Whether the name is one of `layers`, or lies below one.
bool lies_in(const std::string& name, const LayerNames& layers);

/// Refuses options that are out of range, or that choose no layer.
AdapterSpec choose_targets(const std::vector<LinearLayer>& layers, const LoraOptions& options,
                           const LayerNames& whole = {});

struct Adapter {
  AdapterSpec spec{};
  /// Those of the network, before it was adapted.
  std::vector<LinearLayer> layers{};
  /// What a user should know about one that was loaded.
  std::vector<std::string> notes{};
};

/// Freezes the network and its running statistics, and gives each target the weights
/// `<layer>.lora_A.weight` ([rank, in], drawn as PEFT does) and `<layer>.lora_B.weight` ([out,
/// rank], zeros). A tied weight that is adapted or trains whole comes untied, so load it first.
void add_adapter(const Layer& network, const Adapter& adapter);

/// The three steps above in one.
Adapter add_lora(const Layer& network, const std::vector<InputSpec>& inputs,
                 const LoraOptions& options);

/// `named_state()` without A and B: the names that the network had before it was adapted.
NamedParameters base_state(const Layer& network);

/// `Parameter::value`, with its adapter merged in if it has one. Nothing keeps the result. A
/// quantised weight is refused, since its precision would be lost for good.
Tensor merged_value(const Parameter& weight);

/// While it lives, the network builds its ops as if it had no adapter.
class WithoutAdapter {
 public:
  explicit WithoutAdapter(const Layer& network);
  ~WithoutAdapter();
  WithoutAdapter(const WithoutAdapter&) = delete;
  WithoutAdapter& operator=(const WithoutAdapter&) = delete;

 private:
  struct Removed;
  std::vector<Removed> removed_;
};

}  // namespace oarlock::nn

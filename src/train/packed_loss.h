#pragma once

#include <cstdint>
#include <vector>

#include "oarlock/model.h"
#include "train/signature.h"

namespace oarlock::train {

struct Packing {
  /// The most rows: one for each replica.
  std::int64_t rows = 1;
  /// Whether equal tokens have equal results, which dropout breaks.
  bool deterministic = true;
  /// Whether all ranks are packing a batch for one step, and so need the same sizes.
  bool across_ranks = false;
};

/// A loss layer that also has a faster way to its value than the network's outputs, on a batch that
/// it has packed itself. A `Model` takes that way when nothing else needs those outputs.
class PackedLoss {
 public:
  virtual ~PackedLoss() = default;

  /// Whether this is the network that the faster way stands for.
  virtual bool stands_for(const nn::Layer& network) const = 0;
  /// Declares the feeds of a packed batch in the current program, and gives its loss.
  virtual Variable build() const = 0;
  virtual Feed pack(const Batch& batch, const Packing& packing) const = 0;
  /// For the progress bar.
  virtual std::int64_t tokens(const Batch& batch) const = 0;
};

/// Null unless a model of this network with these options takes the faster way.
inline const PackedLoss* packed_loss_of(const nn::Layer& network, const PrepareOptions& options) {
  if (options.loss.layers.size() != 1 || !options.metrics.empty()) return nullptr;
  const auto* loss = dynamic_cast<const PackedLoss*>(&*options.loss.layers.front());
  return loss != nullptr && loss->stands_for(network) ? loss : nullptr;
}

}  // namespace oarlock::train

#pragma once

#include <memory>
#include <optional>
#include <string>

#include "commands.h"
#include "oarlock/fine_tune.h"
#include "oarlock/io/npy.h"

namespace oarlock::cli {

/// MODEL, with the way that it reads data. What it saves carries that along.
class Task {
 public:
  virtual ~Task() = default;

  /// The first data that it meets settles the schema. Remarks go to standard error.
  virtual io::Data open_data(const std::string& path, const DataFlags& flags, io::Split split,
                             bool labelled) = 0;
  /// The network with its inputs, and with `--weights`. Call it once, after opening all data.
  virtual Model make_model() = 0;
  /// The loss, the metrics and the place.
  virtual PrepareOptions preparation() const = 0;
  virtual std::int64_t batch_size() const = 0;

  // These need `make_model` first.
  virtual void freeze(const std::string& pattern) const = 0;
  virtual Metadata checkpoint_metadata() const = 0;
  virtual void export_onnx(const std::string& path) const = 0;
  virtual io::NamedTensors predict(const io::Dataset& data) const = 0;

  /// How to read classes off the first output.
  struct Classes {
    std::vector<std::string> names;
    /// For a single score: above it lies class 1. Otherwise the highest score wins.
    std::optional<double> threshold;
  };
  /// None if the output is no score of classes.
  virtual std::optional<Classes> classes() const = 0;
};

bool is_ready_network(const std::string& model);
std::unique_ptr<Task> ready_task(const ModelFlags& flags);
std::unique_ptr<Task> make_task(const ModelFlags& flags);

/// Shows the tuner's notes.
fine_tune::Tuner open_tuner(const ModelFlags& flags);
/// That of the flags, or else the one that the model fixes, or else `usual`.
std::int64_t batch_size_for(const fine_tune::Tuner& tuner, const ModelFlags& flags,
                            std::int64_t usual);

/// What the flags leave open is the model's own choice. A schedule spreads over `updates`.
optimizer::Optimizer make_optimizer(const std::string& model, const OptimizerFlags& flags = {},
                                    std::int64_t updates = 1);
/// Nothing without `--amp`.
std::optional<amp::Config> amp_config(const AmpFlags& flags);
std::optional<io::Normalization> scaling_of(const DataFlags& flags);

}  // namespace oarlock::cli

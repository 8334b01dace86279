#pragma once

#include <memory>
#include <optional>
#include <string>

#include "commands.h"
#include "oarlock/fine_tune.h"
#include "oarlock/io/npy.h"
#include "workloads.h"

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
  /// Where the model's file keeps its weights, if not in itself.
  virtual std::vector<std::string> external_data() const { return {}; }

  // These need `make_model` first.
  virtual void freeze(const std::string& pattern) const = 0;
  /// What the model's author may have trained or kept otherwise, a sentence each.
  virtual std::vector<std::string> doubts() const { return {}; }
  virtual Metadata checkpoint_metadata() const = 0;
  /// Refuses a checkpoint whose weights were trained on data that was read otherwise.
  virtual void expect_resumable(const std::string& checkpoint) const = 0;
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

std::unique_ptr<Task> ready_task(const Workload& workload, const ModelFlags& flags);
std::unique_ptr<Task> onnx_task(const ModelFlags& flags);

inline std::unique_ptr<Task> make_task(const ModelFlags& flags) {
  const Workload* workload = find_workload(flags.name);
  return workload != nullptr ? ready_task(*workload, flags) : onnx_task(flags);
}

}  // namespace oarlock::cli

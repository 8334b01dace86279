#pragma once

#include <string>
#include <vector>

#include "train/programs.h"

namespace oarlock::train {

/// Treats the metrics that were given to `prepare` as one. It must not outlive `options`.
class MetricList {
 public:
  explicit MetricList(const PrepareOptions& options) : metrics_(options.metrics) {}

  /// The keys of an evaluation's logs: "loss", and then the names of the metrics.
  std::vector<std::string> log_names() const;
  void expect_distinct_names() const;

  void reset() const;
  /// Gives each metric its arguments from the results of a run of `program`.
  void update(const ModelProgram& program, const std::vector<Tensor>& results) const;
  Logs logs() const;

  StateDict state_dict() const;
  void set_state_dict(const StateDict& values) const;

 private:
  const std::vector<Shared<metric::Metric>>& metrics_;
};

}  // namespace oarlock::train

#pragma once

#include <cstdint>
#include <random>

#include "commands.h"
#include "oarlock/fine_tune.h"
#include "workloads.h"

namespace oarlock::cli {

/// MODEL and its loss as programs, for batches that are made up. The batch size stays free in them.
class Step {
 public:
  explicit Step(const CompileFlags& flags);

  /// Adds the loss and the model's own optimizer; call it once.
  Program training();
  Program prediction() const;
  /// Gives the weights and the optimizer's state their first values, in the global scope.
  void initialize(const Place& place) const;

  /// None for a ready network.
  const std::optional<fine_tune::Tuner>& tuner() const { return tuner_; }
  /// Those that the model was read from.
  std::vector<std::string> files() const;
  const Variable& output() const { return output_; }
  const Variable& loss() const { return loss_; }

  /// Of the inputs and, after `training`, of the label.
  std::map<std::string, Ints> feed_shapes() const;
  Feed random_feed(std::mt19937& engine) const;
  std::int64_t batch_size() const { return batch_size_; }
  const nn::AnyLayer& network() const { return network_; }

 private:
  struct Field {
    std::string name;
    Ints shape;
    DType dtype = float32;
    /// Integers are drawn from below it.
    std::int64_t choices = 0;
    /// Of all that is not drawn: 1 for a mask.
    double value = 0;
  };

  void build_ready(const Workload& workload, const CompileFlags& flags);
  void build_loaded(const CompileFlags& flags);
  Variable add_label();

  job::ModelOptions model_;
  std::optional<amp::Config> amp_;
  Program main_;
  Program startup_;
  std::optional<fine_tune::Tuner> tuner_;
  nn::AnyLayer network_;
  std::int64_t batch_size_ = 0;
  std::vector<Field> fields_;
  Variables inputs_;
  Variable output_;
  Variable loss_;
};

}  // namespace oarlock::cli

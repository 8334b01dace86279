#pragma once

#include <cstdint>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "oarlock/profiling.h"
#include "oarlock/unique_name.h"
#include "train/packed_loss.h"

namespace oarlock::profiling {

/// A model as a job opens it, in a program for batches that are made up. The batch size stays free
/// in that program, as it does in training.
class Step {
 public:
  Step(job::ModelOptions model, const StepOptions& options, const Observer& observer);

  /// Adds the loss and the model's own optimizer. Call it once.
  Program training();
  Program prediction() const;
  /// Gives the weights and the optimizer's state their first values.
  void initialize(const Executor& executor) const { executor.run(startup_); }

  const fine_tune::Tuner& tuner() const { return tuner_; }
  /// Those that the model was read from.
  std::vector<std::string> files() const;
  const Variable& output() const { return output_; }
  const Variable& loss() const { return loss_; }
  std::int64_t batch_size() const { return batch_size_; }

  // Both have the inputs and, after `training`, the label.
  std::map<std::string, Ints> feed_shapes() const;
  Feed random_feed(std::mt19937& engine) const;

 private:
  struct Field {
    std::string name;
    Ints shape;
    DType dtype = float32;
    /// If positive, the field has random integers below this.
    std::int64_t choices = 0;
    /// The value of a field that is not random, such as 1 for a mask.
    double fill = 0;
  };

  void add_inputs(const job::ModelOptions& model, std::optional<std::int64_t> length);
  Variable add_label();
  Variable add_loss();
  Feed random_fields(std::mt19937& engine) const;

  // The step's state and names are its own, so they neither meet the caller's nor outlive it.
  ScopeGuard scope_{Scope()};
  UniqueNameGuard names_;
  fine_tune::Tuner tuner_;
  std::optional<amp::Config> amp_;
  Program main_;
  Program startup_;
  std::int64_t batch_size_ = 0;
  std::vector<Field> fields_;
  Variables inputs_;
  Variable output_;
  Variable loss_;
  PrepareOptions preparation_;
  /// Of that preparation, once the step trains on packed batches.
  const train::PackedLoss* packed_ = nullptr;
};

}  // namespace oarlock::profiling

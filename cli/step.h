#pragma once

#include <cstdint>

#include "commands.h"
#include "oarlock/executor.h"
#include "oarlock/models.h"
#include "oarlock/optimizer.h"

namespace oarlock::cli {

/// A ready network with its loss, as programs. The feeds have a free batch size.
class Step {
 public:
  /// `batch_shape` is that of any batch of inputs.
  Step(const models::Workload& workload, const models::ImageTask& task, const Ints& batch_shape,
       const std::optional<std::string>& freeze = {});

  /// Turns `program()` into a training step.
  void add_optimizer(const optimizer::Optimizer& optimizer) const;
  /// Gives the weights and the optimizer's state their first values, in the global scope.
  void initialize(const Place& place) const;

  const Program& program() const { return main_; }
  const nn::Layer& network() const { return *network_; }
  const Variable& input() const { return input_; }
  const Variable& label() const { return label_; }
  const Variable& logits() const { return logits_; }
  const Variable& loss() const { return loss_; }
  /// How many of the batch's labels the network gets right.
  const Variable& correct() const { return correct_; }

  /// From a data set's fields.
  Feed feed(const std::vector<Tensor>& batch) const;
  Ints label_shape(const Ints& batch_shape) const;
  std::int64_t weight_count() const;

 private:
  Program main_;
  Program startup_;
  nn::AnyLayer network_;
  Variable input_;
  Variable label_;
  Variable logits_;
  Variable loss_;
  Variable correct_;
};

/// A schedule spreads over `updates`.
optimizer::Optimizer make_optimizer(const models::Workload& workload,
                                    const OptimizerFlags& flags = {}, std::int64_t updates = 1);

BuildStrategy make_strategy(const CompileFlags& flags);
/// The shape of the benchmark's batch, at the size that the flags ask for.
Ints batch_shape_of(const CompileFlags& flags);

}  // namespace oarlock::cli

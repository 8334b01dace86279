#pragma once

#include <cstdint>

#include "commands.h"
#include "oarlock/amp.h"
#include "oarlock/executor.h"
#include "oarlock/models.h"

namespace oarlock::cli {

/// A ready network with its benchmark's loss, as programs. The feeds have a free batch size.
class Step {
 public:
  explicit Step(const CompileFlags& flags);

  /// Adds the network's own optimizer; call it once.
  Program training() const;
  Program prediction() const;
  /// Gives the weights and the optimizer's state their first values, in the global scope.
  void initialize(const Place& place) const;

  const Variable& input() const { return input_; }
  const Variable& label() const { return label_; }
  const Variable& logits() const { return logits_; }
  const Variable& loss() const { return loss_; }

  /// From a data set's fields.
  Feed feed(const std::vector<Tensor>& batch) const;
  Ints label_shape(const Ints& batch_shape) const;
  std::int64_t weight_count() const;

 private:
  const models::Workload& workload_;
  std::optional<amp::Config> amp_;
  Program main_;
  Program startup_;
  nn::AnyLayer network_;
  Variable input_;
  Variable label_;
  Variable logits_;
  Variable loss_;
};

BuildStrategy make_strategy(const CompileFlags& flags);
/// The shape of the benchmark's batch, at the size that the flags ask for.
Ints batch_shape_of(const CompileFlags& flags);

}  // namespace oarlock::cli

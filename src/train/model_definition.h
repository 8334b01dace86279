#pragma once

#include <cstdint>
#include <memory>

#include "device/cell.h"
#include "ir/slot.h"
#include "oarlock/model.h"
#include "train/distributed_loader.h"
#include "train/packed_loss.h"
#include "train/signature.h"

namespace oarlock::train {

/// Counts the runs of a program, so that its random ops draw new numbers each time. It outlasts the
/// program, and copies share the count.
class RunCounter {
 public:
  std::int64_t get() const;
  void set(std::int64_t runs) const;
  /// Makes `program` count its runs here, if it has random ops.
  void attach_to(const Program& program) const;

 private:
  std::shared_ptr<Cell> cell_ = std::make_shared<Cell>();
};

/// Everything that a model's programs are built from.
struct ModelDefinition {
  nn::AnyLayer network;
  Signature inputs;
  Signature labels;
  /// What `prepare` was given. Under mixed precision, the optimizer is already decorated.
  PrepareOptions options;
  /// The optimizer's learning rate when `prepare` was called.
  double initial_learning_rate = 0;
  /// Holds the initializers of the state that the programs add.
  Program startup;
  /// The key of the random ops. Their streams count from 0 in each program, so a draw does not
  /// depend on what else the process has built.
  std::uint64_t seed = 0;
  RunCounter train_runs;
  RunCounter eval_runs;
  RunCounter test_runs;

  bool has_optimizer() const { return options.optimizer.defined(); }
  const PackedLoss* packed_loss() const { return packed_loss_of(*network, options); }
  /// Throws if `prepare` was given no optimizer.
  const optimizer::Optimizer& optimizer() const;
  /// The network's weights and buffers, and those of the losses as `@loss.<position>.<name>`.
  NamedParameters named_state() const;
};

/// Splits a data set's fields into the model's inputs and labels. A prediction drops the labels.
Batch to_batch(const ModelDefinition& model, const RankBatch& data, bool labelled);

/// The tokens of all ranks' batches, if the model's loss counts them. All ranks must call it.
std::int64_t tokens_over_ranks(const ModelDefinition& model, const Batch& batch);

}  // namespace oarlock::train

#pragma once

#include <cstdint>
#include <vector>

#include "ir/op.h"
#include "ir/slot.h"
#include "optim/batch_weight.h"
#include "train/loss_total.h"
#include "train/model_definition.h"

/// Builds the train, eval and test programs of a model.
namespace oarlock::train {

/// One result of the losses.
struct LossTerm {
  Variable value;
  optimizer::BatchWeight weight;
};

/// A program, with the variables that a run of it fetches.
struct ModelProgram {
  Program program;
  Variables outputs;
  std::vector<LossTerm> losses;
  /// For each metric, the arguments of its `update`.
  std::vector<Variables> metric_arguments;
  /// The sum of the losses, which a train program minimises.
  Variable objective;

  /// Each loss with its count and offset, if it has them, and then the metrics' arguments. A
  /// program without losses and metrics fetches the network's outputs.
  FetchList fetches() const;
  /// How many of those fetches belong to the losses.
  std::int64_t loss_fetch_count() const;
  /// Picks the losses out of the results of a run.
  LossValues losses_in(const std::vector<Tensor>& results) const;
};

/// Draws a seed for a model from the generator that `oarlock::seed` sets.
std::uint64_t draw_seed();

/// For each layer, whether the train program has it in training mode. A layer keeps its own mode,
/// so a batch norm that was put in eval mode stays frozen. As in Paddle, a network that is wholly
/// in eval mode is switched to training mode as a whole.
std::vector<bool> training_modes(const nn::Layer& network);

ModelProgram build_train(const ModelDefinition& model, const optimizer::Optimizer& optimizer);
ModelProgram build_eval(const ModelDefinition& model);
ModelProgram build_test(const ModelDefinition& model);
/// Computes the losses of a train program, and changes no weight or buffer.
ModelProgram forward_only(const ModelProgram& train);

/// The slots that the program reads or writes, as `access` says. Run counters are left out.
std::vector<ir::SlotPtr> slots_of(const Program& program, const ir::OpDef& access);

}  // namespace oarlock::train

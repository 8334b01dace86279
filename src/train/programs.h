#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "ir/op.h"
#include "ir/slot.h"
#include "oarlock/model.h"
#include "optim/batch_weight.h"
#include "train/signature.h"

namespace oarlock::train {

/// What a model's programs are made of.
struct Blueprint {
  nn::AnyLayer network;
  Signature inputs;
  Signature labels;
  /// Its optimizer is decorated already, if there is mixed precision.
  PrepareOptions prepared;
  /// Takes the initializers of the state that the programs add.
  Program startup;
  /// The key of the random ops, whose streams count from 0 in each program. So a draw depends on
  /// nothing else that the process has built.
  std::uint64_t seed = 0;
  /// The run counters, which outlast the programs.
  std::shared_ptr<ir::Cell> train_runs = std::make_shared<ir::Cell>();
  std::shared_ptr<ir::Cell> eval_runs = std::make_shared<ir::Cell>();
  std::shared_ptr<ir::Cell> test_runs = std::make_shared<ir::Cell>();

  /// The weights and buffers of the network, and of the losses as `@loss.<position>.<name>`.
  NamedParameters named_state() const;
};

/// One result of the losses.
struct LossTerm {
  Variable value;
  optimizer::BatchWeight weight;
};

/// A program, and what a run of it gives.
struct Stage {
  Program program;
  Variables outputs;
  std::vector<LossTerm> losses;
  /// For each metric, the arguments of its `update`.
  std::vector<Variables> computed;
  /// In training: the sum of the losses.
  Variable objective;

  /// Each loss with its count and offset if any, then what the metrics computed; or else the
  /// outputs.
  FetchList fetches() const;
  /// How many of those are losses and weights.
  std::int64_t loss_fetches() const;
};

/// The next seed that `oarlock::seed` has in store.
std::uint64_t draw_seed();

/// Whether each layer trains in training mode. That is its own mode, so a batch norm that was put
/// in eval mode stays frozen; but as in Paddle, a network that is wholly in eval mode trains as a
/// whole.
std::vector<bool> training_modes(const nn::Layer& network);

Stage build_train(const Blueprint& blueprint, const optimizer::Optimizer& optimizer);
Stage build_eval(const Blueprint& blueprint);
Stage build_test(const Blueprint& blueprint);
/// The losses of a train stage, with no change to any weight or buffer.
Stage without_changes(const Stage& train);

/// Gives a first value to each of `slots` that has none in the current scope.
void initialize_missing(const std::vector<ir::SlotPtr>& slots);
/// Each slot that the program has a node of this op for, once; no run counter.
std::vector<ir::SlotPtr> slots_of(const Program& program, const ir::OpDef& access);

}  // namespace oarlock::train

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "oarlock/data_parallel.h"
#include "oarlock/optimizer/gradient_merge.h"
#include "train/programs.h"

namespace oarlock::train {

enum class ProgramKind : std::uint8_t {
  train,
  /// Trains with gradients that are accumulated over several batches.
  accumulate,
  /// The forward pass of the latest training program.
  train_forward,
  eval,
  test,
};

/// Builds and compiles each of a model's programs at its first use, and runs it in the current
/// scope. Every change to the definition goes through here, and discards what it makes stale.
class ProgramCache {
 public:
  explicit ProgramCache(ModelDefinition model);

  const ModelDefinition& model() const { return model_; }
  const Executor& executor() const { return executor_; }
  /// Goes up whenever the definition changes.
  std::int64_t version() const { return version_; }

  void prepare(const PrepareOptions& options);
  void set_seed(std::uint64_t seed);
  void set_specs(Signature inputs, Signature labels);
  /// Widens the specs that were not declared, so that they fit this batch too.
  void infer_specs(const Batch& batch, bool labelled);

  /// Builds the program for the next training step, and says which it is. Without `update`, the
  /// step's gradients are kept for the step after it.
  ProgramKind select_training_program(bool update);
  /// Call it once the step that applies the kept gradients has succeeded.
  void end_accumulation() { accumulating_ = false; }
  /// Forgets gradients that were accumulated and never applied.
  void drop_gradients();

  const ModelProgram& get(ProgramKind kind) { return compiled(kind).source; }
  std::vector<Tensor> run(ProgramKind kind, const Batch& batch);
  /// The same for a data-parallel program, with each replica's results apart.
  std::vector<ReplicaFetch> run_replicas(ProgramKind kind, const Batch& batch);

  /// Builds the train program for the sake of the optimizer's state, if the optimizer and the specs
  /// are known. Returns whether that state exists.
  bool create_optimizer_state();
  /// Whether any training program so far writes this parameter.
  bool is_trained(const Parameter& parameter) const { return written_.contains(parameter.name()); }
  CompileReport train_report() const;

 private:
  struct Compiled {
    ModelProgram source;
    CompiledProgram program;
    FetchList fetches;
    /// Whether the state that it reads has been given initial values.
    bool initialized = false;
  };

  Compiled& compiled(ProgramKind kind);
  ModelProgram build(ProgramKind kind);
  CompiledProgram compile(ProgramKind kind, const ModelProgram& source) const;
  Feed feed_of(ProgramKind kind, const Batch& batch);
  Feed prepare_run(ProgramKind kind, const Batch& batch);
  void discard_all();
  void discard_training_if_freezing_changed();

  ModelDefinition model_;
  Executor executor_;
  std::int64_t version_ = 0;
  std::map<ProgramKind, Compiled> programs_;
  ProgramKind latest_training_ = ProgramKind::train;
  /// The optimizer of the `accumulate` program, which owns the accumulated gradients.
  std::optional<optimizer::GradientMerge> gradient_merge_;
  bool accumulating_ = false;
  bool has_optimizer_state_ = false;
  std::set<std::string> written_;
  /// What the training programs were built for: whether each parameter was trainable, and then
  /// whether each layer was in training mode.
  std::vector<bool> freezing_;
};

}  // namespace oarlock::train

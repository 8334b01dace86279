#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <set>

#include "oarlock/optimizer/gradient_merge.h"
#include "train/base_weights.h"
#include "train/feeder.h"
#include "train/loss_total.h"
#include "train/programs.h"
#include "train/run_folders.h"

namespace oarlock::train {

inline constexpr const char* kDivergenceAdvice =
    "Try a lower learning rate or gradient clipping, and check the data";

/// From the results of a run of `stage`.
LossValues losses_in(const Stage& stage, const std::vector<Tensor>& results);

/// What a Model is: its programs, and single steps of them.
class Session {
 public:
  Session(const nn::AnyLayer& network, const std::vector<InputSpec>& inputs,
          const std::vector<InputSpec>& labels);

  /// Held during each call of the model. It refuses a second thread, and enters the model's scope.
  class Entry {
   public:
    explicit Entry(Session& session);

   private:
    std::unique_lock<std::recursive_mutex> lock_;
    ScopeGuard scope_;
  };

  const Blueprint& blueprint() const { return blueprint_; }
  const Executor& executor() const { return executor_; }
  void prepare(const PrepareOptions& options);
  void set_seed(std::uint64_t seed);
  /// An error if `prepare` was given none.
  const optimizer::Optimizer& optimizer() const;
  /// The rate that `prepare` found.
  double first_rate() const { return first_rate_; }

  /// Parts a data set's fields into inputs and labels. A prediction drops the labels.
  Batch split(const Share& share, bool labelled) const;

  /// One step on the batches of all ranks, which the metrics get too. The schedule is the caller's
  /// to advance.
  LossValues train(const Batch& batch, bool update);
  // These two are for this process alone. The first passes its batch to the metrics.
  LossValues evaluate(const Batch& batch);
  std::vector<Tensor> predict(const Batch& batch);

  /// The same two for the batch of each rank that has one, in the order of the ranks. With a
  /// batch's losses comes its number of samples.
  std::vector<std::pair<LossValues, std::int64_t>> evaluate_on_all_ranks(const Batch& batch);
  std::vector<std::vector<Tensor>> predict_on_all_ranks(const Batch& batch);
  /// Call it before those. Ranks may differ in their first weights and their running statistics.
  void take_state_from_first_rank();
  /// Forgets the gradients of a group that never came to its update.
  void drop_gradients();
  /// An error unless the state that training writes is finite, and so is the loss that it gives
  /// for `latest`, if that is set. A step's own loss cannot tell: it is from before the update.
  /// Under Reduce, or if the optimizer merges, all ranks must call it. Its state is then whole.
  void check_health();

  /// "loss", and the names of the metrics.
  std::vector<std::string> result_names() const;
  void reset_metrics() const;
  Logs metric_logs() const;
  StateDict metric_state() const;
  void set_metric_state(const StateDict& values) const;
  CompileReport train_report() const;
  std::vector<std::string> output_names();
  /// Makes the optimizer's state exist, if the model knows enough to. Says whether it does.
  bool create_optimizer_state();

  /// A file's optimizer state, which waits for the train program to make its slots.
  struct Waiting {
    StateDict values;
    bool skip_mismatch = false;
  };
  std::optional<Waiting> waiting;
  /// During `fit`: the latest training batch.
  std::optional<Batch> latest;
  bool fitting = false;
  /// Over all calls of `fit`, so that a second one shuffles in new ways.
  std::int64_t epochs_begun = 0;
  /// Of the latest `fit`, or of the run that a loaded file came from.
  std::int64_t updates = 0;
  /// What its calls of `fit` have saved since the latest `load`.
  FileTimes own_files;
  /// The weights' joint checksum when the latest `fit` ended, unless they have been trained since.
  std::optional<std::int64_t> weights_left;
  /// The run that trained the weights, which each saved file names. 0 if that is unknown.
  std::int64_t run_id = 0;
  WeightChecksums base;
  /// It has been trained by `train_batch`, or by a `fit` without a checkpoint, since it last wrote
  /// or read one.
  bool trained_apart = false;
  /// Of the data on which its `best_model` was chosen.
  Ints best_model_data;
  std::atomic<bool> stop_wanted{false};
  std::atomic<bool> interrupt_wanted{false};

 private:
  enum Use : std::uint8_t { kTrain, kMerge, kProbe, kEval, kTest, kUses };
  struct Compiled {
    Stage stage;
    CompiledProgram program;
    FetchList fetches;
    bool initialized = false;
  };

  Compiled& compiled(Use use);
  Stage build(Use use);
  void follow(const Batch& batch, bool labelled);
  void follow_freezing();
  void discard_programs();
  void settle_with_ranks();
  bool is_data_parallel(Use use) const;
  CompiledProgram compile(Use use, const Stage& stage) const;
  Feed ready_to_run(Use use, const Batch& batch);
  std::vector<Tensor> run(Use use, const Batch& batch);
  /// The results of each batch, and after them its number of samples.
  std::vector<std::vector<Tensor>> run_on_all_ranks(Use use, const Batch& batch);
  LossValues measure(Use use, const std::vector<Tensor>& results);
  LossValues step_with_ranks(Use use, const Batch& batch);

  Blueprint blueprint_;
  Scope scope_ = global_scope();
  Executor executor_;
  std::recursive_mutex mutex_;
  std::array<std::optional<Compiled>, kUses> programs_;
  std::optional<optimizer::GradientMerge> merge_;
  /// Which program made the latest training step.
  Use trained_ = kTrain;
  /// The names of the slots that training changes.
  std::set<std::string> written_;
  /// At the latest training step: which of the named state was trainable, and then which layers
  /// were in training mode.
  std::vector<bool> trainable_;
  bool gradients_pending_ = false;
  bool checked_ = true;
  /// The ranks have had the same specs and seed since they last compared them.
  bool settled_ = false;
  bool has_optimizer_state_ = false;
  double first_rate_ = 0;
};

}  // namespace oarlock::train

#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "oarlock/state_dict.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

class Model;

/// "loss" and the metrics, by name.
using Logs = std::map<std::string, double>;

namespace callbacks {

enum class ScheduleUnit : std::uint8_t { update, epoch, never };

/// One call of `fit`, `evaluate` or `predict`, as its callbacks see it.
struct Run {
  const Model* model = nullptr;
  /// 0 outside `fit`.
  std::int64_t epochs = 0;
  /// The batches of one epoch, and of one evaluation or prediction.
  std::int64_t steps = 0;
  std::int64_t eval_steps = 0;
  std::int64_t log_freq = 10;
  int verbose = 0;
  std::string save_dir;
  /// In `fit`: the names that an evaluation's logs have.
  std::vector<std::string> result_names;
  /// For `on_train_begin` of a callback that saves models into a folder. It keeps other runs out of
  /// the folder, and is an error if one is using it or has left models there.
  std::function<void(const std::string& folder)> claim_folder;
  /// It continues from a checkpoint: `set_state_dict` follows `on_train_begin`.
  bool resumed = false;

  /// The epoch in progress, from 0.
  std::int64_t epoch = 0;
  /// The optimizer's updates so far, those before a resume included. In `evaluate`, those of the
  /// run that trained the model.
  std::int64_t updates = 0;
  /// The samples of the latest batch.
  std::int64_t batch_size = 0;
  /// Its tokens, for a language model.
  std::int64_t tokens = 0;
  /// Set if the latest training batch ended in an update: the loss before it, over all its batches,
  /// and the rate that it used.
  struct Update {
    double loss = 0;
    double learning_rate = 0;
  };
  std::optional<Update> update;
  /// It is ending unfinished: because of `Model::save_and_stop`, or because an evaluation or a
  /// checkpoint has failed.
  bool interrupted = false;
  /// `last.safetensors` holds all updates so far.
  bool checkpointed = false;

  /// When the learning-rate schedule advances. A callback may set it.
  ScheduleUnit schedule = ScheduleUnit::update;
};

enum class Event : std::uint8_t {
  train_begin,
  train_end,
  epoch_begin,
  epoch_end,
  train_batch_begin,
  train_batch_end,
  eval_begin,
  eval_end,
  eval_batch_begin,
  eval_batch_end,
  predict_begin,
  predict_end,
  predict_batch_begin,
  predict_batch_end,
};

struct OARLOCK_HIDDEN Attachment;

/// Override the hooks that you need. Epochs and steps count from 0, and steps restart each epoch.
/// After a training batch the logs hold its loss and the epoch's metrics so far; elsewhere the loss
/// is the mean so far. An evaluation in `fit` follows `on_epoch_end`.
class Callback {
 public:
  virtual ~Callback() = default;

  virtual void on_train_begin(const Logs& /*logs*/) {}
  virtual void on_train_end(const Logs& /*logs*/) {}
  virtual void on_epoch_begin(std::int64_t /*epoch*/, const Logs& /*logs*/) {}
  virtual void on_epoch_end(std::int64_t /*epoch*/, const Logs& /*logs*/) {}
  virtual void on_train_batch_begin(std::int64_t /*step*/, const Logs& /*logs*/) {}
  virtual void on_train_batch_end(std::int64_t /*step*/, const Logs& /*logs*/) {}
  virtual void on_eval_begin(const Logs& /*logs*/) {}
  virtual void on_eval_end(const Logs& /*logs*/) {}
  virtual void on_eval_batch_begin(std::int64_t /*step*/, const Logs& /*logs*/) {}
  virtual void on_eval_batch_end(std::int64_t /*step*/, const Logs& /*logs*/) {}
  virtual void on_predict_begin(const Logs& /*logs*/) {}
  virtual void on_predict_end(const Logs& /*logs*/) {}
  virtual void on_predict_batch_begin(std::int64_t /*step*/, const Logs& /*logs*/) {}
  virtual void on_predict_batch_end(std::int64_t /*step*/, const Logs& /*logs*/) {}
  /// Every event comes here, and by default goes on to its hook.
  virtual void on(Event event, std::int64_t index, const Logs& logs);

  /// What a checkpoint keeps for it, under its `kind`.
  virtual StateDict state_dict() const { return {}; }
  virtual void set_state_dict(const StateDict& /*values*/) {}
  virtual std::string kind() const { return "Callback"; }

  /// An error outside a run.
  Run& run() const;
  const Model& model() const { return *run().model; }

 private:
  friend struct Attachment;
  Run* run_ = nullptr;
};

/// Progress on standard error, with the rate and the time left. `verbose` 1 is a bar on a terminal,
/// and elsewhere a plain line every few seconds; 2 is a line every `log_freq` batches.
class ProgBarLogger : public Callback {
 public:
  explicit ProgBarLogger(std::int64_t log_freq = 10, int verbose = 1);
  void on(Event event, std::int64_t index, const Logs& logs) override;
  std::string kind() const override { return "ProgBarLogger"; }

 private:
  class OARLOCK_HIDDEN Meter;
  void start(const std::string& title, std::int64_t steps, double later_steps);
  std::int64_t log_freq_;
  int verbose_;
  std::shared_ptr<Meter> meter_;
};

/// `Model::save` to `<save_dir>/<epoch>` after every `save_freq` epochs, and to `<save_dir>/final`.
class ModelCheckpoint : public Callback {
 public:
  /// With no folder, it takes `fit`'s.
  explicit ModelCheckpoint(std::int64_t save_freq = 1, std::string save_dir = "");
  void on(Event event, std::int64_t index, const Logs& logs) override;
  std::string kind() const override { return "ModelCheckpoint"; }

 private:
  std::int64_t save_freq_;
  std::string save_dir_;
};

/// Says when the schedule advances. Without it, that is once per update.
class LRScheduler : public Callback {
 public:
  explicit LRScheduler(ScheduleUnit unit = ScheduleUnit::update) : unit_(unit) {}
  void on_train_begin(const Logs& logs) override;
  std::string kind() const override { return "LRScheduler"; }

 private:
  ScheduleUnit unit_;
};

/// Which way a result improves. `automatic` is down for names with "loss" or "error" in them, up
/// for the ready metrics' names, and an error for others.
enum class Mode : std::uint8_t { automatic, min, max };

/// Follows one result of the evaluations in `fit`.
class Monitor : public Callback {
 public:
  void on_train_begin(const Logs& logs) override;
  StateDict state_dict() const override;
  void set_state_dict(const StateDict& values) override;
  double best() const { return sign_ * best_; }

 protected:
  Monitor(std::string monitor, Mode mode, double min_delta, std::optional<double> baseline = {});
  /// Takes an evaluation's result, and says whether it is the best so far.
  bool improved(const Logs& logs);
  /// The evaluations since the best one.
  std::int64_t& waited() { return waited_; }

 private:
  std::string monitor_;
  double sign_;
  double min_delta_;
  double baseline_;
  double best_;
  std::int64_t waited_ = 0;
};

struct EarlyStoppingOptions {
  std::string monitor = "loss";
  Mode mode = Mode::automatic;
  /// It stops after this many evaluations in a row without improvement, and at least one.
  std::int64_t patience = 0;
  bool verbose = false;
  double min_delta = 0;
  /// The result to beat at first.
  std::optional<double> baseline{};
  /// Saves `<save_dir>/best_model`, if `fit` has a `save_dir`.
  bool save_best_model = true;
  /// Ends the run with the weights and buffers of the best evaluation.
  bool restore_best_weights = false;
};

class EarlyStopping : public Monitor {
 public:
  explicit EarlyStopping(const EarlyStoppingOptions& options = {});
  void on_train_begin(const Logs& logs) override;
  void on_eval_end(const Logs& logs) override;
  void on_train_end(const Logs& logs) override;
  StateDict state_dict() const override;
  void set_state_dict(const StateDict& values) override;
  std::string kind() const override { return "EarlyStopping"; }

  /// The epoch after which it stopped the latest run.
  std::optional<std::int64_t> stopped_epoch() const { return stopped_epoch_; }

 private:
  EarlyStoppingOptions options_;
  StateDict best_weights_;
  std::optional<std::int64_t> stopped_epoch_;
};

struct ReduceLROnPlateauOptions {
  std::string monitor = "loss";
  double factor = 0.1;
  std::int64_t patience = 10;
  bool verbose = false;
  Mode mode = Mode::automatic;
  double min_delta = 1e-4;
  /// The evaluations after a reduction that do not count toward the next.
  std::int64_t cooldown = 0;
  double min_lr = 0;
};

/// Multiplies the rate by `factor` after `patience` evaluations without improvement. The rate must
/// be a number, not a schedule.
class ReduceLROnPlateau : public Monitor {
 public:
  explicit ReduceLROnPlateau(const ReduceLROnPlateauOptions& options = {});
  void on_train_begin(const Logs& logs) override;
  void on_eval_end(const Logs& logs) override;
  StateDict state_dict() const override;
  void set_state_dict(const StateDict& values) override;
  std::string kind() const override { return "ReduceLROnPlateau"; }

 private:
  ReduceLROnPlateauOptions options_;
  std::int64_t cooling_ = 0;
};

class OARLOCK_HIDDEN LogFile;

/// Writes {"event": "step", "step": 1, "loss": ..., "lr": ...} for each update, and
/// {"event": "eval", "epoch": 1, "loss": ..., <metrics>} for each evaluation; both count from 1.
/// A resumed run drops the lines that came after its checkpoint, and goes on from there. A file
/// that is not such a log, or that another process is logging to, is refused.
class JsonLog : public Callback {
 public:
  explicit JsonLog(std::string path) : path_(std::move(path)) {}
  void on(Event event, std::int64_t index, const Logs& logs) override;
  StateDict state_dict() const override;
  void set_state_dict(const StateDict& values) override;
  std::string kind() const override { return "JsonLog"; }

 private:
  std::string path_;
  std::shared_ptr<LogFile> file_;
};

/// Writes an event file into `log_dir`, with the scalars `train/<name>` and `eval/<name>` by
/// update.
class TensorBoard : public Callback {
 public:
  explicit TensorBoard(std::string log_dir) : log_dir_(std::move(log_dir)) {}
  void on(Event event, std::int64_t index, const Logs& logs) override;
  std::string kind() const override { return "TensorBoard"; }

 private:
  void open();
  void write_scalars(const std::string& prefix, const Logs& logs);
  std::string log_dir_;
  std::shared_ptr<LogFile> file_;
  /// The first step of a run that has yet to write anything.
  std::optional<std::int64_t> first_step_;
};

}  // namespace callbacks
}  // namespace oarlock

OARLOCK_API_END

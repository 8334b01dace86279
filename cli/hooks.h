#pragma once

#include <optional>
#include <string>

#include "figures.h"
#include "oarlock/model.h"

/// What follows a training run, apart from the report's curves.
namespace oarlock::cli {

/// The results: one line an epoch, on standard output.
class EpochLines : public callbacks::Callback {
 public:
  /// A run that leaves no file stops once these lines cannot be written.
  explicit EpochLines(bool leaves_files) : leaves_files_(leaves_files) {}
  void on_epoch_begin(std::int64_t epoch, const Logs& logs) override;
  void on_epoch_end(std::int64_t epoch, const Logs& logs) override;
  void on_eval_end(const Logs& logs) override;

 private:
  void print(const std::string& evaluation) const;

  bool leaves_files_;
  Stopwatch watch_;
  std::string training_;
};

/// The progress, on standard error.
class Progress : public callbacks::ProgBarLogger {
 public:
  void on(callbacks::Event event, std::int64_t index, const Logs& logs) override {
    ProgBarLogger::on(event, index, as_printed(logs));
  }
};

/// Says where a resumed run stands.
class Resumption : public callbacks::Callback {
 public:
  void on_train_begin(const Logs& logs) override;
  void on_train_end(const Logs& logs) override;

 private:
  std::int64_t first_updates_ = 0;
};

/// For a schedule that is spread over the whole run. A run that resumes with another number of
/// updates to the epoch would pass the schedule's end or never reach it, so this moves the schedule
/// to the share of the run that is done.
class ScheduleAlignment : public callbacks::Callback {
 public:
  explicit ScheduleAlignment(std::int64_t accumulate) : accumulate_(accumulate) {}
  void on_train_batch_begin(std::int64_t step, const Logs& logs) override;

 private:
  std::int64_t accumulate_;
  bool aligned_ = false;
};

/// A log that breaks off is a complaint, and not an error of `fit`.
class Log : public callbacks::JsonLog {
 public:
  using JsonLog::JsonLog;
  void on(callbacks::Event event, std::int64_t index, const Logs& logs) override;
};

/// Keeps the result of a run that ends in order, also after a checkpoint or an evaluation has
/// failed.
class Ending : public callbacks::Callback {
 public:
  void on_eval_end(const Logs& logs) override { eval_ = logs; }
  void on_train_end(const Logs& logs) override;
  const std::optional<FitResult>& result() const { return result_; }
  /// The checkpoint holds the weights as they are now.
  bool checkpointed() const { return checkpointed_; }

 private:
  Logs eval_;
  std::optional<FitResult> result_;
  bool checkpointed_ = false;
};

/// While it lives, Ctrl-C, SIGTERM and SIGHUP have the model save and stop. A second Ctrl-C or
/// SIGTERM, a second or more later, ends the process.
class StopOnSignal {
 public:
  explicit StopOnSignal(const Model& model);
  ~StopOnSignal();
  StopOnSignal(const StopOnSignal&) = delete;
  StopOnSignal& operator=(const StopOnSignal&) = delete;
};

}  // namespace oarlock::cli

#pragma once

#include <string>

#include "figures.h"
#include "oarlock/job.h"

/// How the command follows a job.
namespace oarlock::cli {

/// The results: one line an epoch, on standard output.
class EpochLines : public callbacks::Callback {
 public:
  /// A run that leaves no file stops once these lines cannot be written.
  explicit EpochLines(bool leaves_files) : leaves_files_(leaves_files) {}
  void on_epoch_begin(std::int64_t epoch, const Logs& logs) override;
  void on_train_batch_end(std::int64_t step, const Logs& logs) override;
  void on_epoch_end(std::int64_t epoch, const Logs& logs) override;
  void on_eval_end(const Logs& logs) override;

 private:
  void print(const std::string& evaluation) const;

  bool leaves_files_;
  Stopwatch watch_;
  std::string training_;
  /// Of a language model, it counts tokens instead.
  std::int64_t samples_ = 0;
  const char* unit_ = "samples";
  /// Of the training alone, without the evaluation.
  double rate_ = 0;
};

/// Notes and progress go to standard error.
job::Observer on_console();

/// While it lives, Ctrl-C, SIGTERM and SIGHUP have the model save and stop. A second Ctrl-C or
/// SIGTERM, a second or more later, ends the process.
class StopOnSignal {
 public:
  explicit StopOnSignal(const Model& model);
  ~StopOnSignal();
  StopOnSignal(const StopOnSignal&) = delete;
  StopOnSignal& operator=(const StopOnSignal&) = delete;

 private:
  Model model_;
};

}  // namespace oarlock::cli

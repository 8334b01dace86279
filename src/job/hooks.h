#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "oarlock/job.h"

/// The callbacks that a training job adds to `fit`.
namespace oarlock::job {

/// Failures that must not cost the run its other files.
using Problems = std::vector<std::string>;

/// Says where a resumed run stands.
class Resumption : public callbacks::Callback {
 public:
  explicit Resumption(const Observer& observer) : observer_(observer) {}
  void on_train_begin(const Logs& logs) override;
  void on_train_end(const Logs& logs) override;

 private:
  const Observer& observer_;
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

/// A log that breaks off is one of the run's problems, and not an error of `fit`.
class Log : public callbacks::JsonLog {
 public:
  Log(std::string path, Problems& problems) : JsonLog(std::move(path)), problems_(problems) {}
  void on(callbacks::Event event, std::int64_t index, const Logs& logs) override;

 private:
  Problems& problems_;
};

/// Keeps the result of a run that ends in order, also after a checkpoint or an evaluation has
/// failed.
class Outcome : public callbacks::Callback {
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

}  // namespace oarlock::job

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "oarlock/callbacks.h"
#include "oarlock/report.h"
#include "report/chart.h"

namespace oarlock::report {

/// The name under which a result is shown: the metric "acc" is "accuracy".
std::string shown_name(const std::string& result);

/// Records what the report draws. A checkpoint keeps the curves, so a resumed run has them whole.
class Curves : public callbacks::Callback {
 public:
  void record(callbacks::Event event, const callbacks::Run& now, const Logs& logs);
  void on(callbacks::Event event, std::int64_t /*index*/, const Logs& logs) override {
    record(event, run(), logs);
  }
  StateDict state_dict() const override;
  void set_state_dict(const StateDict& values) override;
  std::string kind() const override { return "Curves"; }

  // In all of these, x is the update.
  Points training_loss() const { return series("train loss"); }
  Points learning_rate() const { return series("rate"); }
  /// The epoch of each evaluation, from 1.
  Points epochs() const { return series("epoch"); }
  /// The loss and each metric, by its shown name.
  std::map<std::string, Points> evaluation() const;

  /// Of the first step with the most samples, since an epoch's last batch may be short. None if
  /// this process has made no step.
  const std::optional<CompileReport>& plan() const { return plan_; }

 private:
  /// The sum of neighbouring points, so that a run of any length keeps a bounded number.
  struct Sum {
    double x = 0;
    double y = 0;
    double count = 0;
    Sum operator+(const Sum& other) const {
      return {x + other.x, y + other.y, count + other.count};
    }
  };

  void add(const std::string& name, std::int64_t update, double value);
  Points series(const std::string& name) const;

  std::map<std::string, std::vector<Sum>> series_;
  std::optional<CompileReport> plan_;
  std::int64_t plan_samples_ = 0;
};

}  // namespace oarlock::report

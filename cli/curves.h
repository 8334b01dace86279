#pragma once

#include <map>
#include <string>
#include <vector>

#include "chart.h"
#include "oarlock/callbacks.h"

namespace oarlock::cli {

/// Gathers what the report draws. A checkpoint keeps it, so a resumed run has whole curves.
class Curves : public callbacks::Callback {
 public:
  void on_train_batch_end(std::int64_t step, const Logs& logs) override;
  void on_eval_end(const Logs& logs) override;
  StateDict state_dict() const override;
  void set_state_dict(const StateDict& values) override;
  std::string kind() const override { return "Curves"; }

  /// By update: "train loss", "rate", "eval loss" and "eval accuracy".
  Points series(const std::string& name) const;

 private:
  /// Neighbouring points share one, so that a run of any length keeps a bounded number.
  struct Sum {
    double x = 0;
    double y = 0;
    double count = 0;
    Sum operator+(const Sum& other) const {
      return {x + other.x, y + other.y, count + other.count};
    }
  };

  void add(const std::string& name, double value);

  std::map<std::string, std::vector<Sum>> series_;
};

}  // namespace oarlock::cli

#pragma once

#include <map>
#include <string>
#include <vector>

#include "oarlock/callbacks.h"
#include "oarlock/report.h"

namespace oarlock::cli {

/// Gathers what the report draws. A checkpoint keeps it, so a resumed run has whole curves.
class Curves : public callbacks::Callback {
 public:
  struct Point {
    double x = 0;
    double y = 0;
  };
  using Points = std::vector<Point>;

  void on_train_batch_end(std::int64_t step, const Logs& logs) override;
  void on_eval_end(const Logs& logs) override;
  StateDict state_dict() const override;
  void set_state_dict(const StateDict& values) override;
  std::string kind() const override { return "Curves"; }

  /// By update: "train loss", "rate", and "eval <name>".
  Points series(const std::string& name) const;

 private:
  std::map<std::string, Points> series_;
};

/// One page that needs no other file and no script.
std::string html_report(const std::string& title, const std::string& subtitle, const Curves& curves,
                        const CompileReport& compiled);

}  // namespace oarlock::cli

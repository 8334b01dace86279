#pragma once

#include <optional>

#include "train/session.h"

/// What fit, evaluate and predict have in common.
namespace oarlock::train {

/// Adds up the losses of many batches, to what one batch of all their samples would give.
class LossTotal {
 public:
  void add(const LossValues& losses, std::int64_t samples);
  /// A loss that is a sum counts in full.
  double whole() const { return total(1); }
  /// A loss that is a sum counts per sample.
  double mean() const { return total(samples_); }
  bool empty() const { return sums_.empty(); }

  StateDict state_dict() const;
  void set_state_dict(const StateDict& values);

 private:
  double total(double divisor_of_sums) const;

  std::vector<double> sums_;
  /// Negative for a loss that is a sum.
  std::vector<double> weights_;
  double samples_ = 0;
};

/// The callbacks of one run, attached to it for as long as this lives.
class Audience {
 public:
  /// Adds the ProgBarLogger that `run.verbose` asks for.
  Audience(Callbacks list, const callbacks::Run& run);
  ~Audience();
  Audience(const Audience&) = delete;
  Audience& operator=(const Audience&) = delete;

  callbacks::Run& run() { return run_; }
  void tell(callbacks::Event event, std::int64_t index = 0, const Logs& logs = {}) const;

  StateDict state_dict() const;
  void set_state_dict(const StateDict& values) const;

 private:
  /// "<kind>.<number among those of that kind>." for each.
  std::vector<std::string> prefixes() const;

  Callbacks list_;
  callbacks::Run run_;
  std::vector<callbacks::Run*> earlier_runs_;
};

bool has_kind(const Callbacks& list, const std::string& kind);
void expect_positive(const char* what, std::int64_t value);

StateDict metric_state(const Session& session);
void set_metric_state(const Session& session, const StateDict& values);

/// Goes over `run().eval_steps` steps. Nothing if it is `interruptible`, and `save_and_stop` has
/// cut it short.
std::optional<Logs> evaluate(Session& session, const Feeder& feeder, Audience& audience,
                             bool interruptible = false);
std::vector<std::vector<Tensor>> predict(Session& session, const Feeder& feeder,
                                         Audience& audience);

}  // namespace oarlock::train

#pragma once

#include <string>
#include <vector>

#include "oarlock/model.h"

namespace oarlock::train {

/// The callbacks of one run, attached to it for as long as this lives.
class CallbackList {
 public:
  /// Adds the ProgBarLogger that `run.verbose` asks for.
  CallbackList(Callbacks list, const callbacks::Run& run);
  ~CallbackList();
  CallbackList(const CallbackList&) = delete;
  CallbackList& operator=(const CallbackList&) = delete;

  callbacks::Run& run() { return run_; }
  void notify(callbacks::Event event, std::int64_t index = 0, const Logs& logs = {}) const;

  StateDict state_dict() const;
  void set_state_dict(const StateDict& values) const;

 private:
  /// Each callback's prefix in a checkpoint: "<kind>.<its number among those of that kind>.".
  std::vector<std::string> prefixes() const;

  Callbacks list_;
  callbacks::Run run_;
  std::vector<callbacks::Run*> earlier_runs_;
};

bool has_kind(const Callbacks& list, const std::string& kind);

}  // namespace oarlock::train

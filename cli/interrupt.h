#pragma once

#include <atomic>
#include <csignal>

namespace oarlock::cli {

/// While it lives, Ctrl-C only sets a flag.
class CatchInterrupt {
 public:
  CatchInterrupt() {
    caught = 0;
    sigaction(SIGINT, nullptr, &previous_);
    // A shell has its background jobs ignore the signal.
    if (previous_.sa_handler == SIG_IGN) return;
    struct sigaction action{};
    action.sa_handler = [](int) { caught = 1; };
    action.sa_flags = SA_RESTART;
    sigaction(SIGINT, &action, nullptr);
  }
  ~CatchInterrupt() { sigaction(SIGINT, &previous_, nullptr); }
  CatchInterrupt(const CatchInterrupt&) = delete;
  CatchInterrupt& operator=(const CatchInterrupt&) = delete;

  bool has_come() const { return caught != 0; }

 private:
  static inline std::atomic<int> caught = 0;
  struct sigaction previous_{};
};

}  // namespace oarlock::cli

#pragma once

#include <fmt/core.h>

#include <chrono>
#include <string>

#include "oarlock/callbacks.h"

/// Measuring, and putting what was measured into words.
namespace oarlock::cli {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// "loss 0.3121  accuracy 88.54%".
inline std::string describe(const Logs& results) {
  std::string text = fmt::format("loss {:.4f}", results.at("loss"));
  if (results.contains("acc")) text += fmt::format("  accuracy {:.2f}%", 100 * results.at("acc"));
  return text;
}

/// In all that the command prints, as text or as JSON, the library's "acc" is "accuracy".
inline Logs as_printed(Logs results) {
  if (const auto entry = results.extract("acc")) results["accuracy"] = entry.mapped();
  return results;
}

}  // namespace oarlock::cli

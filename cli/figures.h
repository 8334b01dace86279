#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "oarlock/callbacks.h"
#include "oarlock/nn/layer.h"

/// Measuring, and putting what was measured into words.
namespace oarlock::cli {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

inline double mib(std::int64_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

inline std::int64_t weight_count(const nn::AnyLayer& network) {
  std::int64_t count = 0;
  for (const Parameter& weight : network->parameters()) {
    count += std::reduce(weight.shape().begin(), weight.shape().end(), std::int64_t{1},
                         std::multiplies());
  }
  return count;
}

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

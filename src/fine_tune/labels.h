#pragma once

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/ints.h"
#include "oarlock/io.h"

namespace oarlock::fine_tune {

/// Amounts in the output's shape would pass for probabilities, and train to nonsense. The first
/// samples are enough to show that mistake. It is inline since the C library needs it too.
inline void expect_probabilities(const std::string& loss, const io::Dataset& data) {
  constexpr std::int64_t kSamples = 32;
  constexpr double kRounding = 1e-3;
  if (loss == "mse" || (loss != "bce" && !is_floating(data.sample(0).back().dtype()))) return;
  const Tensor labels = data.batch(iota(std::min(kSamples, data.size()))).back();
  for (std::int64_t i = 0; i < labels.size(); ++i) {
    if (const double label = labels.at(i); label < -kRounding || label > 1 + kRounding) {
      fail(
          "the label {:g} is no probability, which {} needs{}; to predict amounts, choose the loss "
          "mse",
          label, loss, loss == "bce" ? "" : " unless its labels are integers");
    }
  }
}

}  // namespace oarlock::fine_tune

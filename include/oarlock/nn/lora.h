#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock::nn {

struct LoraOptions {
  std::int64_t rank = 8;
  /// Twice the rank if not given. The update is B·A times alpha / rank.
  std::optional<double> alpha{};
  /// Of the adapter's input, in training.
  double dropout = 0;
  /// Divides alpha by the root of the rank instead.
  bool rslora = false;
  /// A regular expression for the whole names of the layers to adapt. By default every linear layer
  /// but the head.
  std::string targets{};
};

}  // namespace oarlock::nn

OARLOCK_API_END

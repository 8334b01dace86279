#pragma once

#include <string>

#include "oarlock/nn/layer.h"

namespace oarlock::cli {

/// Weights stop training. A layer whose running statistics match uses them as they are.
void freeze_matching(const nn::Layer& network, const std::string& pattern);

}  // namespace oarlock::cli

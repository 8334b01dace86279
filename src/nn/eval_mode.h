#pragma once

#include <utility>
#include <vector>

#include "oarlock/nn/layer.h"

namespace oarlock::nn {

/// Puts a network in eval mode, and each of its layers back in the mode that it had.
class EvalMode {
 public:
  explicit EvalMode(const AnyLayer& network) : modes_{{network, network->training()}} {
    for (const auto& entry : network->named_sublayers()) {
      modes_.emplace_back(entry.second, entry.second->training());
    }
    network->eval();
  }
  EvalMode(const EvalMode&) = delete;
  EvalMode& operator=(const EvalMode&) = delete;

  // Setting a layer sets those below it, which another parent may have set already.
  ~EvalMode() {
    for (bool changed = true; changed;) {
      changed = false;
      for (const auto& [layer, training] : modes_) {
        if (layer->training() == training) continue;
        layer->train(training);
        changed = true;
      }
    }
  }

 private:
  std::vector<std::pair<AnyLayer, bool>> modes_;
};

}  // namespace oarlock::nn

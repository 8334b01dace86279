#pragma once

#include <functional>

#include "oarlock/nn/layer.h"

namespace oarlock::nn {

/// While it lives, it hears of each layer that this thread calls.
class CallObserver {
 public:
  using Listener = std::function<void(const Layer& layer, const Variables& outputs)>;

  explicit CallObserver(Listener listener);
  ~CallObserver();
  CallObserver(const CallObserver&) = delete;
  CallObserver& operator=(const CallObserver&) = delete;

  static void tell(const Layer& layer, const Variables& outputs);

 private:
  Listener listener_;
  const CallObserver* outer_;
};

}  // namespace oarlock::nn

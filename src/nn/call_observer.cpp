#include "nn/call_observer.h"

#include <utility>

namespace oarlock::nn {
namespace {

thread_local const CallObserver* innermost = nullptr;

}  // namespace

CallObserver::CallObserver(Listener listener)
    : listener_(std::move(listener)), outer_(std::exchange(innermost, this)) {}

CallObserver::~CallObserver() { innermost = outer_; }

void CallObserver::tell(const Layer& layer, const Variables& outputs) {
  if (innermost != nullptr) innermost->listener_(layer, outputs);
}

}  // namespace oarlock::nn

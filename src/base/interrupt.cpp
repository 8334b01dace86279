#include "base/interrupt.h"

#include <atomic>

namespace oarlock {
namespace {

std::atomic<bool (*)(const std::exception&)> interrupt_test{nullptr};

}  // namespace

bool is_interrupt(const std::exception& error) {
  const auto test = interrupt_test.load();
  return test != nullptr && test(error);
}

void set_interrupt_test(bool (*test)(const std::exception&)) { interrupt_test = test; }

}  // namespace oarlock

#pragma once

#include <exception>

namespace oarlock {

/// Whether the exception is the user's wish to stop, such as Python's KeyboardInterrupt. Code that
/// recovers from errors must let it pass.
bool is_interrupt(const std::exception& error);

/// For a language binding, which alone knows its exceptions.
void set_interrupt_test(bool (*test)(const std::exception&));

}  // namespace oarlock

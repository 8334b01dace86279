#pragma once

#include <new>
#include <string>

#include "base/error.h"

namespace oarlock {

/// Runs `action`, and puts `context` in front of its refusal. A fault of our own stays one.
template <class Action>
decltype(auto) with_context(const std::string& context, const Action& action) {
  try {
    return action();
  } catch (const InternalError&) {
    throw;
  } catch (const Error& error) {
    fail("{}: {}", context, error.what());
  } catch (const std::bad_alloc&) {
    fail("{}: out of memory", context);
  }
}

}  // namespace oarlock

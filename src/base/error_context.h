#pragma once

#include <new>
#include <string>

#include "base/error.h"
#include "oarlock/out_of_memory.h"

namespace oarlock {

/// Runs `action`, and puts `context` in front of its error, which keeps its class.
template <class Action>
decltype(auto) with_context(const std::string& context, const Action& action) {
  try {
    return action();
  } catch (const InternalError&) {
    throw;
  } catch (const OutOfMemory& error) {
    throw OutOfMemory(context + ": " + error.what());
  } catch (const Error& error) {
    fail("{}: {}", context, error.what());
  } catch (const std::bad_alloc&) {
    throw OutOfMemory(context + ": out of memory");
  }
}

}  // namespace oarlock

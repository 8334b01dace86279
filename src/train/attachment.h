#pragma once

#include <utility>

#include "oarlock/callbacks.h"

namespace oarlock::callbacks {

struct Attachment {
  /// Makes the callback part of `run`, or of none, and returns the run that it was part of.
  static Run* exchange(Callback& callback, Run* run) { return std::exchange(callback.run_, run); }
};

}  // namespace oarlock::callbacks

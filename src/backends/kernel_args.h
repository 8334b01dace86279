#pragma once

#include <cstddef>
#include <cstdint>

#include "device/backend.h"
#include "device/stream.h"

namespace oarlock {

/// A `Launch`, as its kernel gets it. Each pointer is to its tensor's element [0, ..., 0].
struct KernelArgs {
  void* const* inputs = nullptr;
  void* const* outputs = nullptr;
  /// `Kernel::scratch_bytes` of undefined content, aligned to 64 bytes.
  void* scratch = nullptr;
  StepStatus* status = nullptr;
  std::int64_t check = 0;

  template <class T = float>
  const T* in(std::size_t index) const {
    return static_cast<const T*>(inputs[index]);
  }
  template <class T = float>
  T* out(std::size_t index) const {
    return static_cast<T*>(outputs[index]);
  }

  /// For a check that runs on the host: fails the step, unless it has failed already.
  void refuse(std::int64_t value, std::int64_t position) const {
    if (!status->failed()) *status = {check, value, position};
  }
};

}  // namespace oarlock

#include "device/backend.h"

#include <cstring>

#include "base/memory.h"

namespace oarlock {

std::shared_ptr<void> HostBackend::allocate(std::int64_t bytes) const {
  return allocate_host(bytes);
}

void HostBackend::copy(void* to, const void* from, std::int64_t bytes) const {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

void HostBackend::fill(void* to, std::uint8_t byte, std::int64_t bytes) const {
  if (bytes > 0) std::memset(to, byte, bytes);
}

}  // namespace oarlock

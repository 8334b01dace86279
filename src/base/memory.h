#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace oarlock {

/// A cache line, and the widest vector.
inline constexpr std::int64_t kAlignment = 64;

/// Uninitialised, aligned host memory. Large blocks ask for huge pages.
std::shared_ptr<void> allocate_host(std::size_t bytes);

/// How many blocks `allocate_host` has handed out in this process.
std::int64_t host_allocation_count();

}  // namespace oarlock

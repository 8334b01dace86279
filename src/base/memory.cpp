#include "base/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "base/available_memory.h"
#include "base/error.h"
#include "oarlock/out_of_memory.h"

namespace oarlock {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20;
constexpr std::int64_t kLeastCountedBytes = std::int64_t{64} << 10;

std::atomic<std::int64_t> allocations{0};
std::atomic<std::int64_t> counted_bytes{0};
/// The most that `counted_bytes` has been allowed to reach.
std::atomic<std::int64_t> approved_bytes{0};

// Linux grants memory that it does not have, and kills the process that then uses it. The system is
// asked only on the way to a new peak, so a steady step never asks.
void approve(std::int64_t bytes) {
  const std::int64_t held = counted_bytes.load();
  if (bytes <= approved_bytes.load() - held + kLeastCheckedBytes) return;
  const AvailableMemory available = available_memory();
  if (bytes > available.bytes) {
    throw OutOfMemory(fmt::format("out of memory: a tensor needs {}, but only {} are available {}",
                                  show_bytes(bytes), show_bytes(available.bytes), available.where));
  }
  approved_bytes = held + bytes;
}

}  // namespace

std::shared_ptr<void> allocate_host(std::size_t bytes) {
  const auto size = static_cast<std::int64_t>(bytes);
  const std::int64_t counted = size >= kLeastCountedBytes ? size : 0;
  if (counted > 0) approve(counted);
  const bool huge = bytes >= kHugePage;
  void* block = nullptr;
  if (posix_memalign(&block, huge ? kHugePage : kAlignment, std::max<std::size_t>(bytes, 1)) != 0) {
    throw OutOfMemory("out of memory: could not allocate " + show_bytes(size));
  }
#ifdef MADV_HUGEPAGE
  // Whole pages only: a huge page over the tail would be resident but mostly unused.
  if (huge) madvise(block, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  allocations.fetch_add(1, std::memory_order_relaxed);
  if (counted == 0) return {block, [](void* memory) { std::free(memory); }};
  counted_bytes += counted;
  return {block, [counted](void* memory) {
            counted_bytes -= counted;
            std::free(memory);
          }};
}

std::int64_t host_allocation_count() { return allocations.load(); }

}  // namespace oarlock

#include "base/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "base/error.h"

namespace oarlock {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20;

std::atomic<std::int64_t> allocations{0};

}  // namespace

std::shared_ptr<void> allocate_host(std::size_t bytes) {
  const bool huge = bytes >= kHugePage;
  void* block = nullptr;
  if (posix_memalign(&block, huge ? kHugePage : kAlignment, std::max<std::size_t>(bytes, 1)) != 0) {
    fail("out of memory: could not allocate {} MiB", bytes >> 20);
  }
#ifdef MADV_HUGEPAGE
  // Whole pages only: a huge page over the tail would be resident but mostly unused.
  if (huge) madvise(block, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  allocations.fetch_add(1, std::memory_order_relaxed);
  return {block, [](void* memory) { std::free(memory); }};
}

std::int64_t host_allocation_count() { return allocations.load(); }

}  // namespace oarlock

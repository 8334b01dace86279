#include "base/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <memory>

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

struct Block {
  /// What `free` takes. Null if there was no room.
  void* whole = nullptr;
  void* aligned = nullptr;
};

Block allocate_aligned(std::size_t bytes) {
  Block block;
  // glibc's posix_memalign looks for a larger hole than it fills, so it does not reuse the one that
  // a tensor of the same size has left. Tensors that come and go would pile up in the heap.
  if (bytes >= kLeastCountedBytes && bytes < kHugePage) {
    std::size_t room = bytes + kAlignment;
    block.aligned = block.whole = std::malloc(room);
    if (block.whole != nullptr) std::align(kAlignment, bytes, block.aligned, room);
  } else if (posix_memalign(&block.whole, bytes >= kHugePage ? kHugePage : kAlignment,
                            std::max<std::size_t>(bytes, 1)) == 0) {
    block.aligned = block.whole;
  }
  return block;
}

}  // namespace

std::shared_ptr<void> allocate_host(std::size_t bytes) {
  const auto size = static_cast<std::int64_t>(bytes);
  const std::int64_t counted = size >= kLeastCountedBytes ? size : 0;
  if (counted > 0) approve(counted);
  const bool huge = bytes >= kHugePage;
  const Block block = allocate_aligned(bytes);
  if (block.aligned == nullptr) {
    throw OutOfMemory("out of memory: could not allocate " + show_bytes(size));
  }
#ifdef MADV_HUGEPAGE
  // Whole pages only: a huge page over the tail would be resident but mostly unused.
  if (huge) madvise(block.aligned, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  allocations.fetch_add(1, std::memory_order_relaxed);
  if (counted == 0) return {block.aligned, [](void* memory) { std::free(memory); }};
  counted_bytes += counted;
  return {block.aligned, [counted, whole = block.whole](void* /*aligned*/) {
            counted_bytes -= counted;
            std::free(whole);
          }};
}

std::int64_t host_allocation_count() { return allocations.load(); }

}  // namespace oarlock

#include "base/file_pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace oarlock {
namespace {

// Dropping a page of a private mapping also drops what was written to it. Linux's page map tells
// the two apart: a page that was written no longer counts as the file's.
bool is_file_page(std::uint64_t entry) {
  constexpr std::uint64_t kFilePage = std::uint64_t{1} << 61U;
  return (entry & kFilePage) != 0;
}

/// Empty where the system does not say.
std::vector<std::uint64_t> page_map(std::size_t first_page, std::size_t pages) {
  const int descriptor = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return {};
  constexpr std::size_t kEntryBytes = sizeof(std::uint64_t);
  std::vector<std::uint64_t> entries(pages);
  const ssize_t got = pread(descriptor, entries.data(), pages * kEntryBytes,
                            static_cast<off_t>(first_page * kEntryBytes));
  close(descriptor);
  entries.resize(std::max<ssize_t>(got, 0) / kEntryBytes);
  return entries;
}

}  // namespace

void release_file_pages(const void* data, std::size_t bytes) {
  static const auto page_bytes = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  const std::size_t first = (address + page_bytes - 1) / page_bytes;
  const std::size_t end = (address + bytes) / page_bytes;
  if (first >= end) return;
  char* start = const_cast<char*>(static_cast<const char*>(data)) + (first * page_bytes - address);
  const std::vector<std::uint64_t> entries = page_map(first, end - first);
  for (auto run = std::ranges::find_if(entries, is_file_page); run != entries.end();) {
    const auto run_end = std::find_if_not(run, entries.end(), is_file_page);
    madvise(start + (run - entries.begin()) * page_bytes, (run_end - run) * page_bytes,
            MADV_DONTNEED);
    run = std::find_if(run_end, entries.end(), is_file_page);
  }
}

}  // namespace oarlock

#include "formats/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace oarlock::formats {
namespace {

[[noreturn]] void refuse(const std::filesystem::path& path, int error) {
  fail("cannot read '{}': {}", path.string(), std::generic_category().message(error));
}

}  // namespace

MappedFile map_file(const std::filesystem::path& path) {
  std::error_code problem;
  const bool ordinary = std::filesystem::is_regular_file(path, problem);
  if (problem) refuse(path, problem.value());
  if (!ordinary) fail("cannot read '{}': it is not an ordinary file", path.string());

  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) refuse(path, errno);
  // From the descriptor, since the path may be given to a newer file at any moment.
  const off_t size = lseek(descriptor, 0, SEEK_END);
  void* start = size == 0 ? nullptr
                          : mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                                 descriptor, 0);
  const int error = errno;
  close(descriptor);
  if (start == MAP_FAILED) refuse(path, error);
  if (size == 0) return {};
  return {{static_cast<char*>(start), [size](char* data) { munmap(data, size); }},
          static_cast<std::size_t>(size)};
}

}  // namespace oarlock::formats

#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>

namespace oarlock::formats {

/// A file's bytes, read as they are touched. Writing to them does not change the file.
struct MappedFile {
  /// Null for an empty file.
  std::shared_ptr<char> data;
  std::size_t size = 0;
};

MappedFile map_file(const std::filesystem::path& path);

}  // namespace oarlock::formats

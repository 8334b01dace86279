#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/mapped_file.h"

namespace oarlock::onnx {

/// The files beside a model that hold its weights.
class ExternalData {
 public:
  /// `model` is empty for one that was read from memory.
  explicit ExternalData(std::filesystem::path model) : model_(std::move(model)) {}

  /// The `size` bytes that a tensor's entries (location, offset, length) point to. They last as
  /// long as this object.
  std::string_view bytes(std::map<std::string, std::string> entries, std::size_t size);

  /// The model's file, and each one that `bytes` has read.
  std::vector<std::filesystem::path> paths() const;

 private:
  std::filesystem::path confined(const std::string& location) const;

  std::filesystem::path model_;
  std::map<std::string, formats::MappedFile> files_;
};

}  // namespace oarlock::onnx

#pragma once

#include <filesystem>

#include "oarlock/checkpoint.h"

/// The container alone: a length, a JSON header, and the tensors' bytes.
namespace oarlock::formats {

struct Safetensors {
  StateDict tensors;
  Metadata metadata;
};

/// The tensors point into a private mapping of the file, unless they had to be converted.
Safetensors read_safetensors(const std::filesystem::path& path);
void write_safetensors(const Safetensors& content, const std::filesystem::path& path);

}  // namespace oarlock::formats

#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "oarlock/checkpoint.h"

/// Writes files while holding one tensor at a time. That matters if each tensor is a copy, as it is
/// when it comes from a device or is widened from 16 bits.
namespace oarlock::formats {

/// A tensor that is read only when it is needed.
struct TensorSource {
  Ints shape;
  DType dtype = float32;
  /// May be called several times, and must give the same value each time.
  std::function<Tensor()> read;
};

using TensorSources = std::map<std::string, TensorSource>;

/// Throws if one of the tensors holds nothing.
TensorSources sources_of(const StateDict& tensors);

/// Writes the bare container, without Oarlock's version and checksums.
void write_safetensors(const TensorSources& tensors, const Metadata& metadata,
                       const std::filesystem::path& path);
/// Writes what `oarlock::save` writes. The checksums precede the data, so each source is read
/// twice.
void save_checkpoint(const TensorSources& tensors, const std::filesystem::path& path,
                     const Metadata& metadata);

}  // namespace oarlock::formats

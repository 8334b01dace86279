#pragma once

#include <filesystem>

#include "base/function_ref.h"
#include "oarlock/checkpoint.h"

/// Model folders as Hugging Face writes them: one safetensors file, or several shards and a JSON
/// index whose "weight_map" names the shard of each tensor.
namespace oarlock::formats {

/// `path` itself, or for a folder its safetensors file or its index. Refuses to choose among
/// several.
std::filesystem::path checkpoint_file(const std::filesystem::path& path);

bool is_shard_index(const std::filesystem::path& path);

/// The tensors that the index lists, and the metadata of all their shards.
Checkpoint read_shards(const std::filesystem::path& index,
                       FunctionRef<Checkpoint(const std::filesystem::path&)> read_shard);

}  // namespace oarlock::formats

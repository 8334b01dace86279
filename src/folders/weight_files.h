#pragma once

#include <filesystem>
#include <vector>

#include "folders/config.h"
#include "oarlock/checkpoint.h"

/// The safetensors files of a model folder, and the record by which Oarlock knows a folder that it
/// wrote. That record lies in the weights' metadata, where it cannot outlive them.
namespace oarlock::folders {

inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kAdapterFile = "adapter_model.safetensors";

/// Maps one file or all shards. Refuses a pickle, and a checkpoint in Oarlock's own layout.
Checkpoint map_weight_files(const std::filesystem::path& folder);
/// Appends the folder's safetensors files and their index.
void add_weight_files(const std::filesystem::path& folder,
                      std::vector<std::filesystem::path>& files);

/// The metadata for weights that are written together with `files`. It holds the caller's own.
Metadata record_of(const Names& files, const Metadata& metadata = {});
/// The caller's metadata in such a record.
Metadata recorded_metadata(const Metadata& record);
/// The files in the record of the folder's `weights`. None unless Oarlock wrote them.
Names files_written_to(const std::filesystem::path& folder, const char* weights = kWeightsFile);
/// Refuses a path that has no folder above it, or that holds anything but those files.
void expect_writable_folder(const std::filesystem::path& path, const char* weights = kWeightsFile);

}  // namespace oarlock::folders

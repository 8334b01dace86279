#pragma once

#include <filesystem>

#include "folders/decoders/settings.h"
#include "folders/folder_files.h"
#include "formats/tensor_source.h"

namespace oarlock::folders::decoders {

/// Writes a folder that Transformers 4 and 5 both load, from the `files` of the original one and
/// from what `weight_sources` gives.
void write_folder(Files files, const Settings& settings, formats::TensorSources weights,
                  DType dtype, const std::filesystem::path& path);

}  // namespace oarlock::folders::decoders

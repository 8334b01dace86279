#pragma once

#include "oarlock/io.h"

namespace oarlock::io {

/// Whether the folder has a file that `read_idx_folder` would take for that split.
bool has_idx_split(const std::string& folder, Split split);
/// Those files, of both splits.
std::vector<std::string> idx_files(const std::string& folder);

}  // namespace oarlock::io

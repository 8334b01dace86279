#pragma once

#include <string>

#include "oarlock/io.h"

namespace oarlock::io {

/// The subfolder, such as `train` or `val`, that holds a split's classes. Empty if there is none.
std::string image_split_folder(const std::string& folder, Split split);

/// All images in the folder and below it.
std::vector<std::string> image_files(const std::string& folder);

}  // namespace oarlock::io

#pragma once

#include <string>
#include <vector>

#include "oarlock/io.h"

/// Finds the folder of classes inside the folders that a data set is wrapped and split by.
namespace oarlock::io {

/// Whether a training split has a split of labelled images beside it.
bool has_image_test_split(const std::string& path);

/// The folder to read for a split, which is the training split if there is no other. A folder that
/// is named as one of the `classes` is never looked through. Labelled data is refused if its
/// folders could be either splits or classes.
std::string image_folder_for(const std::string& path, Split split, bool labelled,
                             const std::vector<std::string>& classes,
                             std::vector<std::string>& notes);

}  // namespace oarlock::io

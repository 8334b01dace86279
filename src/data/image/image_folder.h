#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace oarlock::io {

/// In order, and without hidden ones.
std::vector<std::filesystem::path> visible_entries(const std::filesystem::path& folder);

/// Whether there is an image in the folder or below it.
bool holds_images(const std::filesystem::path& folder);

/// All images in the folder and below it.
std::vector<std::string> image_files(const std::string& folder);

}  // namespace oarlock::io

#pragma once

#include <filesystem>

namespace oarlock::folders {

/// A language model reads and stops as its own folder says. So this refuses an adapter whose folder
/// has another chat template, other stop tokens or another vocabulary.
void expect_same_chat(const std::filesystem::path& adapter, const std::filesystem::path& model);

}  // namespace oarlock::folders

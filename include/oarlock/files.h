#pragma once

#include <optional>
#include <string>
#include <vector>

#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

/// What keeps a program's outputs from destroying its inputs, or earlier results.
namespace oarlock {

/// The file among `inputs` that writing `output` would replace, under whatever name or link. A
/// folder stands for the files that `io::open_data` reads from it. Empty paths are passed over.
std::optional<std::string> replaced_input(const std::string& output,
                                          const std::vector<std::string>& inputs);

/// Where to write the result of an unfinished run, so that it replaces nothing: `path` itself if it
/// is free, or else `model.unfinished.onnx`, `model.unfinished-2.onnx` and so on for `model.onnx`.
std::string path_for_unfinished(const std::string& path);

}  // namespace oarlock

OARLOCK_API_END

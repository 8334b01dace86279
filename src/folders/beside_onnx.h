#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "folders/description.h"

/// Exporters leave a model's preprocessing settings beside its ONNX file, or in the folder above
/// `onnx/`. The graph does not depend on them, so settings that cannot be followed are no error:
/// each function adds a note on what it found, and why it left it out.
namespace oarlock::folders {

/// For a model whose only input is float images, [N, C, H, W].
std::optional<ImageSettings> image_settings_beside(const std::filesystem::path& model,
                                                   const std::vector<InputSpec>& inputs,
                                                   Names& notes);
/// For a model that takes `input_ids` and `attention_mask`, if there is a tokenizer_config.json.
std::optional<io::Tokenizer> tokenizer_beside(const std::filesystem::path& model,
                                              const std::vector<InputSpec>& inputs, Names& notes);

}  // namespace oarlock::folders

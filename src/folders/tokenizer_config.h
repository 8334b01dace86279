#pragma once

#include "folders/folder_files.h"

/// What the tokenizers of encoders and of decoders have in common.
namespace oarlock::folders {

/// Whether tokenizer_config.json names the class that has no settings or tokens of its own.
bool is_plain_tokenizer(const Config& config);

/// Reads the tokenizer's files that only other libraries need, so that they are written back.
void keep_tokenizer_companions(FolderFiles& folder);

/// Puts the settings of tokenizer_config.json into the JSON of tokenizer.json, which then neither
/// pads nor truncates.
void configure_tokenizer(const Config& config, Json& file);

}  // namespace oarlock::folders

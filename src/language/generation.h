#pragma once

#include <string>
#include <vector>

#include "folders/decoder_folder.h"
#include "language/sequences.h"
#include "oarlock/language.h"

namespace oarlock::language {

/// Refuses a prompt that the model cannot continue.
void check_prompt(const Ints& prompt, const folders::DecoderSizes& sizes, const std::string& name);

/// Continues each prompt with the folder's model, whose keys and values `sequences` holds.
Generation generate(const folders::DecoderFolder& folder, Sequences& sequences,
                    const std::vector<Ints>& prompts, const GenerateOptions& options);

}  // namespace oarlock::language

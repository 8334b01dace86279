#pragma once

#include <vector>

#include "folders/decoder_folder.h"
#include "language/sequences.h"
#include "oarlock/language.h"

namespace oarlock::language {

/// Continues each prompt with the folder's model, whose keys and values `sequences` holds.
Generation generate(const folders::DecoderFolder& folder, Sequences& sequences,
                    const std::vector<Ints>& prompts, const GenerateOptions& options);

}  // namespace oarlock::language

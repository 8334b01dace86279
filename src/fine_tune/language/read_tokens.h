#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "folders/decoder_folder.h"
#include "oarlock/io/data.h"

namespace oarlock::fine_tune {

/// Conversations or texts as `NextTokens`. `max_length` is the user's limit.
io::Data read_tokens(const std::string& path, const io::DataOptions& options,
                     const folders::DecoderFolder& folder, std::optional<std::int64_t> max_length);

}  // namespace oarlock::fine_tune

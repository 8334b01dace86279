#pragma once

#include <optional>
#include <string>

#include "data/model_needs.h"

/// Data for a tokenizer that has no one label for each text.
namespace oarlock::io {

/// Nothing unless the file is data for tagging, or texts for a tagger to predict.
std::optional<Data> open_tagging(const std::string& path, const DataOptions& options,
                                 const ModelNeeds& needs);

/// Each input is [N, 2, T]. The last field, int64 [N, 2], numbers the texts, and equal ones alike.
Data open_pairs(const std::string& path, const DataOptions& options);

}  // namespace oarlock::io

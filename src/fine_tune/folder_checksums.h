#pragma once

#include <string>

#include "oarlock/checkpoint.h"

/// A language model's folder decides what its weights mean. Trained weights record its settings and
/// its tokenizer by checksums, since the tokenizer can be larger than an adapter.
namespace oarlock::fine_tune {

Metadata folder_checksums(const std::string& folder);

/// The name of a file that `saved` has another checksum of than `own`, or "".
std::string changed_file(const Metadata& saved, const Metadata& own);

}  // namespace oarlock::fine_tune

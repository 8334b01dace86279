#pragma once

#include "c_api/boundary.h"
#include "oarlock/io/text.h"

struct oarlock_tokenizer {  // NOLINT(readability-identifier-naming)
  oarlock::io::Tokenizer tokenizer;
};

namespace oarlock::c_api {

/// A copy of the caller's list, which may be null if it is empty.
Ints ids_of(const std::int64_t* ids, std::int64_t count);

}  // namespace oarlock::c_api

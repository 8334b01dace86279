#pragma once

#include <string>

namespace oarlock::ir {

/// `unique_name`, but no UniqueNameGuard restarts it: for slots that must never be shared.
std::string process_unique_name(const std::string& stem);

}  // namespace oarlock::ir

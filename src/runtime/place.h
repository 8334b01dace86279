#pragma once

#include <string_view>

#include "device/backend.h"
#include "oarlock/executor.h"

namespace oarlock::runtime {

const Backend& backend_of(const Place& place);

/// Refuses a number of threads, for the setting `what`, that is negative or absurd.
void check_thread_count(int threads, std::string_view what = "the thread count");

}  // namespace oarlock::runtime

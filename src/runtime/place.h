#pragma once

#include <string_view>

#include "device/backend.h"
#include "oarlock/executor.h"

namespace oarlock::runtime {

const Backend& backend_of(const Place& place);

/// Gives a backend that the library does not know a place, by which programs run on it like on any
/// other. The backend must outlive all that uses the place.
Place register_backend(const Backend& backend);

/// Refuses a number of threads, for the setting `what`, that is negative or absurd.
void check_thread_count(int threads, std::string_view what = "the thread count");

}  // namespace oarlock::runtime

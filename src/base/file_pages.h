#pragma once

#include <cstddef>

namespace oarlock {

/// Takes the pages of a mapped file that lie within this range out of the resident set. They are
/// read again if they are touched. It never changes what the range holds, so any memory will do.
void release_file_pages(const void* data, std::size_t bytes);

}  // namespace oarlock

#pragma once

#include <cstdint>
#include <initializer_list>
#include <utility>

#include "oarlock/tensor.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock::nn {

/// A list of sizes, which may be written as one number: `3` or `{3, 5}`.
struct Sizes {
  Sizes(std::int64_t size) : values{size} {}
  Sizes(std::initializer_list<std::int64_t> sizes) : values(sizes) {}
  Sizes(Ints sizes = {}) : values(std::move(sizes)) {}
  Ints values;
};

}  // namespace oarlock::nn

OARLOCK_API_END

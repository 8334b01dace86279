#pragma once

#include <cstddef>

#include "device/communicator.h"

namespace oarlock::comm {

using Exchange = Communicator::Exchange;

/// Combines the `bytes` at `other` into `total`, as `exchange` says. A NaN wins a max and a min.
void combine(const Exchange& exchange, std::byte* total, const std::byte* other, std::size_t bytes);

inline std::size_t bytes_of(const Exchange& exchange) {
  return static_cast<std::size_t>(exchange.count) * size_of(exchange.dtype);
}

}  // namespace oarlock::comm

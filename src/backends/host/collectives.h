#pragma once

#include <memory>

#include "device/collectives.h"
#include "device/stream.h"

namespace oarlock {

/// Collectives that work for any device. Each exchange waits for the stream, and goes through the
/// communicator: by way of a copy, unless the device's memory is the host's.
std::unique_ptr<Collectives> collectives_through_host(const Device& device, Stream& stream,
                                                      Communicator& communicator);

}  // namespace oarlock

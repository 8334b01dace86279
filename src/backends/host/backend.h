#pragma once

#include "device/backend.h"

namespace oarlock {

/// A backend whose memory is the host's, and whose kernels run as they are launched.
class HostBackend : public Backend {
 public:
  const Device& device() const final;
  Kernel prepare_copy(std::int64_t bytes) const final;
  std::unique_ptr<Stream> make_stream() const final;
  std::unique_ptr<Collectives> make_collectives(Stream& stream,
                                                Communicator& communicator) const final;
};

}  // namespace oarlock

#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <utility>

#include "device/device.h"

namespace oarlock {

struct DeviceMemoryAccess {
  /// In the device's own address space.
  static void* pointer(DeviceAddress address) { return std::bit_cast<void*>(address.bits_); }
  /// Frees the memory when its last copy goes.
  static const std::shared_ptr<void>& owner(const DeviceBuffer& buffer) { return buffer.owner_; }

  static DeviceBuffer buffer(const Device& device, void* start, std::int64_t bytes,
                             std::shared_ptr<void> owner) {
    DeviceBuffer buffer;
    buffer.device_ = &device;
    buffer.address_.bits_ = std::bit_cast<std::uintptr_t>(start);
    buffer.bytes_ = bytes;
    buffer.owner_ = std::move(owner);
    return buffer;
  }
};

}  // namespace oarlock

#pragma once

#include <cstdint>
#include <memory>

#include "base/available_memory.h"
#include "oarlock/tensor.h"

namespace oarlock {

class Device;
/// Turns addresses into pointers and back. Only backends may include its definition.
struct DeviceMemoryAccess;

/// A position in a device's memory. It can be offset and compared, but not dereferenced.
class DeviceAddress {
 public:
  DeviceAddress operator+(std::int64_t bytes) const {
    DeviceAddress moved;
    moved.bits_ = bits_ + static_cast<std::uintptr_t>(bytes);
    return moved;
  }
  friend bool operator==(const DeviceAddress&, const DeviceAddress&) = default;

 private:
  friend struct DeviceMemoryAccess;
  std::uintptr_t bits_ = 0;
};

/// A block of a device's memory, which its copies share. A stream does not keep it alive, so
/// whoever queues work on it holds a copy until that work is done.
class DeviceBuffer {
 public:
  bool defined() const { return device_ != nullptr; }
  const Device* device() const { return device_; }
  DeviceAddress address() const { return address_; }
  std::int64_t bytes() const { return bytes_; }
  bool is_shared() const { return owner_.use_count() > 1; }

 private:
  friend struct DeviceMemoryAccess;
  const Device* device_ = nullptr;
  DeviceAddress address_;
  std::int64_t bytes_ = 0;
  std::shared_ptr<void> owner_;
};

/// The memory that a backend's kernels work on. Several backends may share one device. Any thread
/// may call it, and it outlives its buffers.
class Device {
 public:
  virtual ~Device() = default;

  /// Uninitialised, and aligned to 64 bytes. Throws `OutOfMemory`.
  virtual DeviceBuffer allocate(std::int64_t bytes) const = 0;
  virtual AvailableMemory available_memory() const = 0;

  // These two are done when they return, and wait for no stream. Where the device's memory is the
  // host's they copy nothing, and the result shares its storage with the argument.
  virtual DeviceBuffer upload(const Tensor& tensor) const = 0;
  virtual Tensor download(const DeviceBuffer& buffer, const Ints& shape, DType dtype) const = 0;

  /// Whether kernels can work on a host tensor where it lies, at `upload(tensor).address()`.
  virtual bool shares_host_memory() const = 0;
};

}  // namespace oarlock

#include "support/remote_device.h"

#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cstring>
#include <map>
#include <mutex>

#include "backends/cpu/backend.h"
#include "backends/host/collectives.h"
#include "backends/kernel_args.h"
#include "backends/memory_access.h"
#include "base/error.h"
#include "base/memory.h"
#include "oarlock/out_of_memory.h"
#include "runtime/place.h"

namespace oarlock::remote {
namespace {

using Access = DeviceMemoryAccess;

void copy_bytes(void* to, const void* from, std::int64_t bytes) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

class RemoteDevice final : public Device {
 public:
  // No process can map an address with bit 55 set, on x86-64 or arm64.
  explicit RemoteDevice(int number)
      : next_(std::uintptr_t{1} << 55U | static_cast<std::uintptr_t>(number) << 50U) {}

  DeviceBuffer allocate(std::int64_t bytes) const override {
    if (bytes > available_memory().bytes) throw OutOfMemory("out of memory on the remote device");
    const Block block{allocate_host(bytes), bytes};
    std::memset(block.memory.get(), 0xFF, bytes);
    ++counters.allocations;
    counters.live_bytes += bytes;

    const std::lock_guard lock(mutex_);
    // Addresses are never used again, so that work on freed memory is found.
    constexpr std::uintptr_t kGap = std::uintptr_t{1} << 20U;
    const std::uintptr_t start = std::exchange(next_, next_ + (bytes / kGap + 2) * kGap);
    blocks_[start] = block;
    const std::shared_ptr<void> owner(nullptr, [this, start, bytes](void*) {
      const std::lock_guard freeing(mutex_);
      blocks_.erase(start);
      counters.live_bytes -= bytes;
    });
    return Access::buffer(*this, std::bit_cast<void*>(start), bytes, owner);
  }

  AvailableMemory available_memory() const override {
    return {counters.capacity - counters.live_bytes, "on the remote device"};
  }

  DeviceBuffer upload(const Tensor& tensor) const override {
    const DeviceBuffer buffer = allocate(static_cast<std::int64_t>(tensor.bytes()));
    copy_bytes(resolve(buffer.address(), buffer.bytes()), tensor.data(), buffer.bytes());
    counters.uploaded_bytes += buffer.bytes();
    return buffer;
  }

  Tensor download(const DeviceBuffer& buffer, const Ints& shape, DType dtype) const override {
    const Tensor tensor = Tensor::uninitialized(shape, dtype);
    const auto bytes = static_cast<std::int64_t>(tensor.bytes());
    copy_bytes(tensor.data(), resolve(buffer.address(), bytes), bytes);
    counters.downloaded_bytes += bytes;
    return tensor;
  }

  bool shares_host_memory() const override { return false; }

  /// Where the bytes really lie. A kernel's operand may be an empty view that lies a little past
  /// its buffer, and no length is known for it.
  void* resolve(DeviceAddress address, std::int64_t bytes = 0) const {
    constexpr std::int64_t kSlack = std::int64_t{1} << 16;
    const auto bits = std::bit_cast<std::uintptr_t>(Access::pointer(address));
    const std::lock_guard lock(mutex_);
    auto block = blocks_.upper_bound(bits);
    ensure(block != blocks_.begin(), "an address is not of this device");
    --block;
    const auto offset = static_cast<std::int64_t>(bits - block->first);
    ensure(offset + bytes <= block->second.bytes + (bytes == 0 ? kSlack : 0),
           "an address lies in no live buffer of this device");
    return static_cast<std::byte*>(block->second.memory.get()) + offset;
  }

  mutable Counters counters;

 private:
  struct Block {
    std::shared_ptr<void> memory;
    std::int64_t bytes = 0;
  };

  mutable std::mutex mutex_;
  mutable std::uintptr_t next_;
  mutable std::map<std::uintptr_t, Block> blocks_;
};

class QueuedStream final : public Stream {
 public:
  explicit QueuedStream(const RemoteDevice& device) : device_(device) {}
  ~QueuedStream() override { EXPECT_TRUE(queue_.empty()) << "a stream ends with work queued"; }
  QueuedStream(const QueuedStream&) = delete;
  QueuedStream& operator=(const QueuedStream&) = delete;

  void launch(const Launch& launch) override {
    std::vector operands(launch.inputs.begin(), launch.inputs.end());
    operands.insert(operands.end(), launch.outputs.begin(), launch.outputs.end());
    if (launch.kernel.name == "pack") ++device_.counters.packings;
    queue_.emplace_back([this, launch, operands] {
      auto* status = static_cast<StepStatus*>(device_.resolve(launch.status, sizeof(StepStatus)));
      if (launch.guarded && status->failed()) return;
      std::vector<void*> pointers;
      pointers.reserve(operands.size());
      for (const DeviceAddress operand : operands) pointers.push_back(device_.resolve(operand));
      launch.kernel.run({.inputs = pointers.data(),
                         .outputs = pointers.data() + launch.inputs.size(),
                         .scratch = device_.resolve(launch.scratch, launch.kernel.scratch_bytes),
                         .status = status,
                         .check = launch.check});
    });
  }

  void upload(DeviceAddress to, const void* from, std::int64_t bytes) override {
    device_.counters.uploaded_bytes += bytes;
    const std::string_view source(static_cast<const char*>(from), bytes);
    queue_.emplace_back([this, to, source, at_first = std::string(source)] {
      ensure(source == at_first, "the source of a queued upload has changed");
      copy_bytes(device_.resolve(to, std::ssize(source)), source.data(), std::ssize(source));
    });
  }

  void download(void* to, DeviceAddress from, std::int64_t bytes) override {
    device_.counters.downloaded_bytes += bytes;
    queue_.emplace_back([=, this] { copy_bytes(to, device_.resolve(from, bytes), bytes); });
  }

  void fill(DeviceAddress to, std::uint8_t byte, std::int64_t bytes) override {
    queue_.emplace_back([=, this] { std::memset(device_.resolve(to, bytes), byte, bytes); });
  }

  // Its clock ticks once for each look at it.
  void record_time() override {
    queue_.emplace_back([this] { times_.push_back(static_cast<double>(times_.size())); });
  }

  void synchronize() override {
    ++device_.counters.synchronisations;
    try {
      cpu::backend().execute([&] {
        for (const auto& work : std::exchange(queue_, {})) work();
      });
    } catch (const std::exception& error) {
      ADD_FAILURE() << "queued work threw: " << error.what();
    }
  }

  std::vector<double> take_times() override { return std::exchange(times_, {}); }

 private:
  const RemoteDevice& device_;
  std::vector<std::function<void()>> queue_;
  std::vector<double> times_;
};

class RemoteBackend final : public Backend {
 public:
  explicit RemoteBackend(int number) : device_(number) {}

  std::string_view name() const override { return "remote"; }
  const RemoteDevice& device() const override { return device_; }

  bool supports(const ir::Graph& graph, const ir::Node& node) const override {
    return cpu::backend().supports(graph, node);
  }
  Kernel prepare(KernelRequest& request) const override { return cpu::backend().prepare(request); }
  Kernel prepare_copy(std::int64_t bytes) const override {
    return cpu::backend().prepare_copy(bytes);
  }

  std::unique_ptr<Stream> make_stream() const override {
    return std::make_unique<QueuedStream>(device_);
  }
  std::unique_ptr<Collectives> make_collectives(Stream& stream,
                                                Communicator& communicator) const override {
    return collectives_through_host(device_, stream, communicator);
  }

 private:
  RemoteDevice device_;
};

struct Registered {
  explicit Registered(int number) : backend(number), place(runtime::register_backend(backend)) {}
  RemoteBackend backend;
  Place place;
};

const Registered& registered(int device) {
  // Never destroyed, since the process's own scope may hold buffers until it ends.
  static const auto* const all =
      new std::array<Registered, kDevices>{Registered(0), Registered(1), Registered(2)};
  return all->at(device);
}

}  // namespace

Place place(int device, int threads) { return {registered(device).place.backend, threads}; }

Counters& counters(int device) { return registered(device).backend.device().counters; }

}  // namespace oarlock::remote

#include "backends/host/backend.h"

#include <chrono>
#include <cstring>
#include <utility>

#include "backends/host/collectives.h"
#include "backends/kernel_args.h"
#include "backends/memory_access.h"
#include "base/memory.h"

namespace oarlock {
namespace {

using Access = DeviceMemoryAccess;

void copy_bytes(void* to, const void* from, std::int64_t bytes) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

class HostDevice final : public Device {
 public:
  DeviceBuffer allocate(std::int64_t bytes) const override {
    const std::shared_ptr<void> memory = allocate_host(bytes);
    return Access::buffer(*this, memory.get(), bytes, memory);
  }

  AvailableMemory available_memory() const override { return oarlock::available_memory(); }

  DeviceBuffer upload(const Tensor& tensor) const override {
    return Access::buffer(*this, tensor.data(), static_cast<std::int64_t>(tensor.bytes()),
                          std::make_shared<Tensor>(tensor));
  }

  Tensor download(const DeviceBuffer& buffer, const Ints& shape, DType dtype) const override {
    return Tensor::borrow(Access::pointer(buffer.address()), shape, dtype, Access::owner(buffer));
  }

  bool shares_host_memory() const override { return true; }
};

class HostStream final : public Stream {
 public:
  void launch(const Launch& launch) override {
    auto* status = static_cast<StepStatus*>(Access::pointer(launch.status));
    if (status->failed()) return;
    pointers_.clear();
    for (const DeviceAddress input : launch.inputs) pointers_.push_back(Access::pointer(input));
    for (const DeviceAddress output : launch.outputs) pointers_.push_back(Access::pointer(output));
    launch.kernel.run({.inputs = pointers_.data(),
                       .outputs = pointers_.data() + launch.inputs.size(),
                       .scratch = Access::pointer(launch.scratch),
                       .status = status,
                       .check = launch.check});
  }

  void upload(DeviceAddress to, const void* from, std::int64_t bytes) override {
    copy_bytes(Access::pointer(to), from, bytes);
  }

  void download(void* to, DeviceAddress from, std::int64_t bytes) override {
    copy_bytes(to, Access::pointer(from), bytes);
  }

  void fill(DeviceAddress to, std::uint8_t byte, std::int64_t bytes) override {
    if (bytes > 0) std::memset(Access::pointer(to), byte, bytes);
  }

  void record_time() override {
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    times_.push_back(std::chrono::duration<double>(now).count());
  }

  void synchronize() override {}
  std::vector<double> take_times() override { return std::exchange(times_, {}); }

 private:
  std::vector<void*> pointers_;
  std::vector<double> times_;
};

}  // namespace

const Device& HostBackend::device() const {
  static const HostDevice instance;
  return instance;
}

Kernel HostBackend::prepare_copy(std::int64_t bytes) const {
  return {.name = "copy", .run = [bytes](const KernelArgs& args) {
            copy_bytes(args.outputs[0], args.inputs[0], bytes);
          }};
}

std::unique_ptr<Stream> HostBackend::make_stream() const { return std::make_unique<HostStream>(); }

std::unique_ptr<Collectives> HostBackend::make_collectives(Stream& stream,
                                                           Communicator& communicator) const {
  return collectives_through_host(device(), stream, communicator);
}

}  // namespace oarlock

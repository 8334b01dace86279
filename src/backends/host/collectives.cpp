#include "backends/host/collectives.h"

#include <algorithm>
#include <vector>

#include "backends/memory_access.h"

namespace oarlock {
namespace {

class HostCollectives final : public Collectives {
 public:
  HostCollectives(const Device& device, Stream& stream, Communicator& communicator)
      : is_staged_(!device.shares_host_memory()), stream_(stream), communicator_(communicator) {}

  void start(const Exchange& exchange, DeviceAddress status) override {
    if (exchange.condition) stream_.download(&condition_, *exchange.condition, 1);
    // The status is shared after each check, so all replicas decide alike.
    if (has_failed(status) || (exchange.condition && condition_ == 0)) return;
    Transfer transfer{.data = exchange.data,
                      .bytes = exchange.count * static_cast<std::int64_t>(size_of(exchange.dtype)),
                      .host = DeviceMemoryAccess::pointer(exchange.data)};
    if (is_staged_) {
      transfer.staging = take_staging(transfer.bytes);
      transfer.host = transfer.staging.data();
      stream_.download(transfer.host, transfer.data, transfer.bytes);
      stream_.synchronize();
    }
    under_way_.push_back(std::move(transfer));
    communicator_.start({.kind = exchange.kind,
                         .data = under_way_.back().host,
                         .count = exchange.count,
                         .dtype = exchange.dtype,
                         .root = exchange.root});
  }

  void finish(DeviceAddress data) override {
    const auto transfer = std::ranges::find(under_way_, data, &Transfer::data);
    if (transfer == under_way_.end()) return;
    communicator_.finish(transfer->host);
    if (is_staged_) {
      stream_.upload(data, transfer->host, transfer->bytes);
      spare_.push_back(std::move(transfer->staging));
    }
    under_way_.erase(transfer);
  }

  void share_status(DeviceAddress status) override {
    static constexpr StepStatus kElsewhere{.check = StepStatus::kFailedOnAnotherReplica};
    const bool failed_here = has_failed(status);
    std::int32_t failures = failed_here ? 1 : 0;
    communicator_.run({.data = &failures, .count = 1, .dtype = int32});
    if (failures > 0 && !failed_here) stream_.upload(status, &kElsewhere, sizeof(kElsewhere));
  }

  void progress() override {
    if (!under_way_.empty()) communicator_.progress();
  }

 private:
  struct Transfer {
    DeviceAddress data;
    std::int64_t bytes = 0;
    void* host = nullptr;
    Tensor staging{};
  };

  // It waits for the stream.
  bool has_failed(DeviceAddress status) {
    stream_.download(&status_, status, sizeof(status_));
    stream_.synchronize();
    return status_.failed();
  }

  // The stream has just been synchronised, so no upload still reads a spare one.
  Tensor take_staging(std::int64_t bytes) {
    const auto fitting = std::ranges::find(spare_, bytes, &Tensor::size);
    if (fitting == spare_.end()) {
      // Without this, the buffers of every earlier batch size would stay.
      if (!spare_.empty()) spare_.erase(spare_.begin());
      return Tensor::uninitialized({bytes}, uint8);
    }
    Tensor staging = std::move(*fitting);
    spare_.erase(fitting);
    return staging;
  }

  bool is_staged_;
  Stream& stream_;
  Communicator& communicator_;
  StepStatus status_;
  std::uint8_t condition_ = 0;
  std::vector<Transfer> under_way_;
  std::vector<Tensor> spare_;
};

}  // namespace

std::unique_ptr<Collectives> collectives_through_host(const Device& device, Stream& stream,
                                                      Communicator& communicator) {
  return std::make_unique<HostCollectives>(device, stream, communicator);
}

}  // namespace oarlock

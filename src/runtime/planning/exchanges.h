#pragma once

#include <memory>
#include <vector>

#include "device/communicator.h"
#include "oarlock/error.h"
#include "runtime/planning/draft.h"

/// The kernels of a plan that speak to other replicas.
namespace oarlock::runtime {

/// Adds the step of a start_exchange or finish_exchange. Its results lie where its operands do.
std::vector<View> add_exchange(Draft& draft, const ir::Node& node, const std::vector<View>& inputs);

/// What every replica throws, at the same place in its step, when one of them refuses it.
class AgreedRefusal : public Error {
 public:
  using Error::Error;
};

/// Makes all replicas learn the outcome of a check.
void agree_on(Step& check);

/// A replica's communicator that knows what is under way, so that a refused step can be wound up.
class TrackedCommunicator final : public Communicator {
 public:
  explicit TrackedCommunicator(std::unique_ptr<Communicator> inner) : inner_(std::move(inner)) {}

  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }
  void start(const Exchange& exchange) override;
  void finish(const void* data) override;
  void progress() override;
  std::vector<std::vector<std::byte>> all_gather(std::span<const std::byte> own) override {
    return inner_->all_gather(own);
  }
  void abort(const std::string& reason) noexcept override { inner_->abort(reason); }

  void finish_all();

 private:
  std::unique_ptr<Communicator> inner_;
  std::vector<const void*> under_way_;
};

}  // namespace oarlock::runtime

#include "backends/reference/backend.h"

#include <unordered_map>

#include "backends/host/backend.h"
#include "backends/reference/kernel.h"
#include "ops/quantized.h"

namespace oarlock::reference {
namespace {

class ReferenceBackend final : public HostBackend {
 public:
  ReferenceBackend() {
    for (const auto family : {elementwise_kernels, indexing_kernels, movement_kernels, pool_kernels,
                              product_kernels, recurrent_kernels, reduce_kernels, source_kernels}) {
      for (const KernelRow& row : family()) rows_[row.op] = row;
    }
  }

  std::string_view name() const override { return "reference"; }

  bool supports(const ir::Graph& /*graph*/, const ir::Node& node) const override {
    // Its products take quantised weights only once they are decoded.
    return rows_.contains(node.op) && !ops::QuantizedOperand::of(node.attrs);
  }

  Kernel prepare(KernelRequest& request) const override {
    return rows_.at(request.node.op).prepare(request);
  }

 private:
  std::unordered_map<const ir::OpDef*, KernelRow> rows_;
};

}  // namespace

const Backend& backend() {
  static const ReferenceBackend instance;
  return instance;
}

}  // namespace oarlock::reference

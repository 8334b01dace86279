#include "backends/cpu/backend.h"

#include "backends/cpu/registry.h"
#include "backends/host/backend.h"
#include "backends/reference/backend.h"
#include "base/parallel.h"
#include "ops/precision.h"

namespace oarlock::cpu {
namespace {

class CpuBackend final : public HostBackend {
 public:
  std::string_view name() const override { return "cpu"; }

  bool supports(const ir::Graph& graph, const ir::Node& node) const override {
    if (find_kernel(graph, node) != nullptr) return true;
    // Widening the operands for a tuned kernel costs far less than a plain loop would.
    return !ops::has_narrow_operand(graph, node) && reference::backend().supports(graph, node);
  }

  Kernel prepare(KernelRequest& request) const override {
    if (const KernelRow* row = find_kernel(request.graph, request.node)) {
      return row->prepare(request);
    }
    Kernel kernel = reference::backend().prepare(request);
    kernel.fallback = true;
    return kernel;
  }

  void execute(FunctionRef<void()> work) const override {
    const FlushDenormals flush;
    work();
  }
};

}  // namespace

const Backend& backend() {
  static const CpuBackend instance;
  return instance;
}

}  // namespace oarlock::cpu

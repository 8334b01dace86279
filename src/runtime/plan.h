#pragma once

#include <cstddef>
#include <vector>

#include "runtime/compilation.h"
#include "runtime/planning/draft.h"

namespace oarlock::runtime {

/// The memory that one run works on, in the order of its Compilation's lists.
struct Bindings {
  void* arena = nullptr;
  std::vector<void*> feeds;
  std::vector<void*> slots;
  std::vector<void*> fetches;
  /// Null unless the program is data parallel.
  Communicator* communicator = nullptr;
};

/// One step for one set of feed shapes: prepared kernels, and where their operands lie.
class Plan {
 public:
  Plan(const Compilation& compilation, const Sizes& sizes, const BuildStrategy& strategy,
       const Backend& backend, int threads);

  const CompileReport& report() const { return report_; }
  const std::vector<TensorDesc>& fetches() const { return fetches_; }

  /// `addresses` is working space that the caller keeps between runs. `times` may be null.
  void run(const Bindings& bindings, std::vector<void*>& addresses,
           std::vector<KernelTime>* times) const;

 private:
  struct Address {
    Buffer::Home home;
    std::size_t index;
    std::int64_t offset;
  };
  struct Stretch {
    std::int64_t offset;
    std::int64_t bytes;
  };
  struct Launch {
    std::function<void(const KernelArgs&)> run;
    std::size_t first_input;
    std::size_t first_output;
    std::int64_t scratch_offset;
    /// The parts of the arena that die with this kernel, when they are to be poisoned.
    std::vector<Stretch> poison;
  };

  void add_launch(const Draft& draft, Step& step);
  void* base_of(const Address& address, const Bindings& bindings) const;

  const Backend& backend_;
  bool poisons_;
  std::vector<Launch> launches_;
  std::vector<Address> addresses_;
  std::vector<Tensor> constants_;
  std::vector<TensorDesc> fetches_;
  CompileReport report_;
};

/// The planning steps in order, short of the memory plan.
Draft scheduled_draft(const Compilation& compilation, const Sizes& sizes,
                      const BuildStrategy& strategy, const Backend& backend, int threads);

}  // namespace oarlock::runtime

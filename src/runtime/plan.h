#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "device/collectives.h"
#include "device/stream.h"
#include "runtime/compilation.h"
#include "runtime/planning/draft.h"

namespace oarlock::runtime {

/// Where an operand lies, until a run has given its buffer an address.
struct Location {
  Buffer::Home home = Buffer::Home::arena;
  std::size_t index = 0;
  std::int64_t offset = 0;
};

/// The memory that one run works on, in the order of its compilation's and its plan's lists.
struct Bindings {
  DeviceAddress arena;
  DeviceAddress status;
  std::vector<DeviceAddress> feeds;
  std::vector<DeviceAddress> slots;
  std::vector<DeviceAddress> constants;
  std::vector<DeviceAddress> derived;
  std::vector<DeviceAddress> fetches;

  DeviceAddress address_of(const Location& location) const;
};

/// One step for one set of feed shapes: prepared kernels, and where their operands lie. It depends
/// on no value of any state, and never changes.
class Plan {
 public:
  /// A kernel that the constant folder took out of the step. A `Prologue` runs it when it has to.
  struct Derivation {
    Kernel kernel;
    /// Derivations of one meaning give the same results from the same sources.
    std::string meaning;
    std::vector<Location> inputs;
    /// Its results are the derived values from this one on.
    std::size_t first_output = 0;
    std::vector<std::int64_t> output_bytes;
    std::int64_t check = 0;
    /// The step reads a result, or it is a check. The others only lead to such derivations.
    bool is_kept = false;
    /// The step writes its source, so it runs before each step, and counts among its kernels.
    bool is_recurring = false;
  };

  Plan(const Compilation& compilation, const Sizes& sizes, const BuildStrategy& strategy,
       const Backend& backend, int threads);

  const CompileReport& report() const { return report_; }
  const std::vector<TensorDesc>& fetches() const { return fetches_; }
  const std::vector<Tensor>& constants() const { return constants_; }
  /// Each comes after those whose results it reads.
  const std::vector<Derivation>& derivations() const { return derivations_; }
  /// The position of the derivation that gives this derived value.
  std::size_t producer_of(std::size_t derived) const { return producers_[derived]; }
  std::size_t derived_count() const { return producers_.size(); }

  /// Queues the step. `collectives` is null unless the program is data parallel, and `addresses` is
  /// working space that the caller keeps between runs. If `timed`, the stream records the time
  /// before and after each kernel.
  void launch(Stream& stream, Collectives* collectives, const Bindings& bindings,
              std::vector<DeviceAddress>& addresses, bool timed) const;

  /// Why a check of this plan has refused the step.
  std::string describe(const StepStatus& failed) const;

 private:
  struct Stretch {
    std::int64_t offset;
    std::int64_t bytes;
  };
  struct Instruction {
    Kernel kernel;
    std::optional<Transfer> transfer;
    /// Of its inputs, which its outputs follow, in `locations_`.
    std::size_t first = 0;
    std::size_t inputs = 0;
    std::size_t outputs = 0;
    std::int64_t scratch_offset = 0;
    std::int64_t check = 0;
    bool guarded = false;
    bool shares_status = false;
    /// The parts of the arena that die with this kernel, when they are to be poisoned.
    std::vector<Stretch> poison{};
  };

  void add_instruction(const Draft& draft, Step& step);
  void add_derivations(Draft& draft, const Compilation& compilation);
  std::int64_t kept_bytes_of_state() const;

  bool poisons_;
  std::vector<Instruction> instructions_;
  std::vector<Location> locations_;
  std::vector<Tensor> constants_;
  std::vector<Derivation> derivations_;
  std::vector<std::size_t> producers_;
  std::vector<ir::Attrs> checks_;
  std::vector<TensorDesc> fetches_;
  CompileReport report_;
};

/// The planning steps in order, short of the memory plan.
Draft scheduled_draft(const Compilation& compilation, const Sizes& sizes,
                      const BuildStrategy& strategy, const Backend& backend, int threads);

}  // namespace oarlock::runtime

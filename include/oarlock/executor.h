#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "oarlock/build_strategy.h"
#include "oarlock/program.h"
#include "oarlock/report.h"
#include "oarlock/scope.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

struct DataParallelOptions;

namespace inference {
struct Config;
}  // namespace inference

namespace runtime {
struct OARLOCK_HIDDEN CompiledState;
class OARLOCK_HIDDEN ExecutorState;
struct OARLOCK_HIDDEN Internals;
}  // namespace runtime

/// Where programs run.
struct Place {
  enum class Backend : std::uint8_t { cpu, reference };
  Backend backend = Backend::cpu;
  /// 0 is the usable cores, within a container's CPU quota, or OMP_NUM_THREADS.
  int threads = 0;

  friend bool operator==(const Place&, const Place&) = default;
};

/// The tuned backend.
Place CPUPlace(int threads = 0);
/// Plain loops in double precision: the oracle for the tuned backend.
Place ReferencePlace();
/// An error: there is no CUDA backend.
Place CUDAPlace(int device = 0);

using Feed = std::map<std::string, Tensor>;
/// A variable, a state slot, or the name of either. A slot gives its value after the run.
using Fetch = std::variant<Variable, Parameter, std::string>;
using FetchList = std::vector<Fetch>;

/// A program with a strategy. It compiles at its first run, and from then on belongs to that run's
/// scope and place. Copies are the same compiled program.
class CompiledProgram {
 public:
  explicit CompiledProgram(const Program& program, const BuildStrategy& strategy = {});

  /// Runs it on several replicas: see oarlock/data_parallel.h. Once, and before its first run.
  CompiledProgram with_data_parallel(const DataParallelOptions& options) const;
  /// Compiles it as a predictor would: see oarlock/inference.h. Once, and before its first run.
  CompiledProgram with_inference_optimize(const inference::Config& config) const;

  Program program() const;
  /// For the latest run, or `Executor::compile`.
  CompileReport report() const;

 private:
  friend struct runtime::Internals;
  std::shared_ptr<runtime::CompiledState> state_;
};

/// Runs programs, one at a time, in one arena that grows to fit the largest.
class Executor {
 public:
  explicit Executor(const Place& place = CPUPlace());

  Place place() const;

  /// One step: computes `fetch` and makes every state change in the program. Only the feeds that
  /// those need are required. A refused step changes no state. The results belong to the caller.
  std::vector<Tensor> run(const Program& program, const Feed& feed = {},
                          const FetchList& fetch = {},
                          const std::optional<Scope>& scope = {}) const;
  std::vector<Tensor> run(const CompiledProgram& program, const Feed& feed = {},
                          const FetchList& fetch = {},
                          const std::optional<Scope>& scope = {}) const;

  /// Plans a step for feeds of these shapes, without running it or allocating its arena.
  CompileReport compile(const CompiledProgram& program, const std::map<std::string, Ints>& shapes,
                        const FetchList& fetch = {}) const;

  /// Runs one step, and times each of `program.report().kernels`.
  std::vector<KernelTime> profile(const CompiledProgram& program, const Feed& feed = {},
                                  const FetchList& fetch = {},
                                  const std::optional<Scope>& scope = {}) const;

 private:
  friend struct runtime::Internals;
  std::shared_ptr<runtime::ExecutorState> state_;
};

}  // namespace oarlock

OARLOCK_API_END

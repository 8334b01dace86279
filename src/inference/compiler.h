#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "base/weight_format.h"
#include "oarlock/inference.h"
#include "runtime/inference.h"

namespace oarlock::inference {

/// How one model is compiled for inference, as a Config sets it.
class Compiler final : public runtime::Inference {
 public:
  /// Refuses a Config that makes no sense.
  Compiler(const Config& config, const Program& program);

  /// The program's forward ops, in eval mode.
  const Program& program() const { return program_; }
  /// `strategy`, with the Config's switches.
  BuildStrategy adjusted(BuildStrategy strategy) const;
  /// Only the weights of a network that nothing else can train may be shared.
  enum class Weights : std::uint8_t { copied, shared };
  /// Takes all weights from `global_scope()` now, instead of at the first run.
  void freeze_now(Weights weights);

  void enter(const Scope& scope) override;
  void freeze(ir::Graph& graph) override;

 private:
  /// The value that the predictor keeps for a slot. That of a float32 matrix may be narrow.
  struct Weight {
    Tensor stored;
    WeightFormat format;
  };

  bool is_on(const std::string& pass) const;
  Weight take(const std::shared_ptr<ir::Slot>& slot, const Scope& scope) const;

  bool optimize_;
  std::map<std::string, bool> passes_;
  DType precision_;
  Program program_;
  bool copies_weights_ = true;

  std::mutex mutex_;
  std::optional<Scope> scope_;
  /// By the names of their slots, as they were when first needed.
  std::map<std::string, Weight> weights_;
};

/// Refuses a thread count, a precision or a pass that does not exist.
void check(const Config& config);

/// Has `compiled` use the compiler, which other programs may share.
void attach(const CompiledProgram& compiled, const std::shared_ptr<Compiler>& compiler);

}  // namespace oarlock::inference

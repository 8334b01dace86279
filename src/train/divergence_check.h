#pragma once

#include <optional>
#include <string>
#include <vector>

#include "train/program_cache.h"

namespace oarlock::train {

inline constexpr const char* kDivergenceAdvice =
    "Try a lower learning rate or gradient clipping, and check the data";

/// Keeps a model whose training has diverged from being saved. A step's own loss cannot show that,
/// because it is computed before the update. The checks are programs that run on the model's place,
/// so only their verdicts reach the host.
class DivergenceCheck {
 public:
  explicit DivergenceCheck(ProgramCache& programs) : programs_(programs) {}

  /// A training step is about to change the state.
  void invalidate() { passed_ = false; }
  /// Sets the batch on which the loss is computed again. Without one, only the state is checked.
  void set_batch(std::optional<Batch> batch) { batch_ = std::move(batch); }

  /// Throws unless the state that training writes is finite, and so is the loss on the batch.
  /// Under the Reduce strategy, or with an optimizer that merges gradients, all ranks must call it.
  /// Every rank can then read all of the optimizer's state.
  void run();

 private:
  void expect_finite_state();
  void expect_finite_loss(const Batch& batch);

  /// A program that says for each of `names` whether that parameter is finite.
  struct FiniteTest {
    std::vector<std::string> names;
    CompiledProgram program;
    Variable is_finite;
  };
  static FiniteTest build_finite_test(const NamedParameters& state);

  ProgramCache& programs_;
  bool passed_ = true;
  std::optional<Batch> batch_;
  std::optional<FiniteTest> finite_test_;
  /// The version of the model's definition that `finite_test_` was built for.
  std::int64_t version_ = 0;
};

}  // namespace oarlock::train

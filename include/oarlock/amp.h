#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "oarlock/executor.h"
#include "oarlock/optimizer.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

/// Mixed precision. docs/mixed-precision.md says exactly what is rounded, and when.
namespace oarlock::amp {

enum class Level : std::uint8_t {
  /// Everything stays in float32.
  O0,
  /// Products, and the ops that directly follow them, are 16-bit.
  O1,
  /// All but the norms, the sums and the loss are 16-bit, and weights are stored in 16 bits too.
  O2,
};

/// "O0", "O1" or "O2".
Level parse_level(const std::string& name);

struct Config {
  Level level = Level::O1;
  DType dtype = bfloat16;
  /// Ops that are to be 16-bit.
  std::vector<std::string> custom_white_list{};
  /// Ops that are to stay in float32.
  std::vector<std::string> custom_black_list{};
  /// Variables whose producers and readers are to stay in float32.
  std::vector<std::string> custom_black_varnames{};

  /// 32768 by default.
  std::optional<double> init_loss_scaling{};
  /// After this many good updates in a row (1000), the scale is multiplied by `incr_ratio` (2).
  std::optional<std::int64_t> incr_every_n_steps{};
  std::optional<double> incr_ratio{};
  /// After this many overflows in a row (2), the scale is multiplied by `decr_ratio` (0.8).
  std::optional<std::int64_t> decr_every_n_nan_or_inf{};
  std::optional<double> decr_ratio{};
  /// By default on for float16, and for bfloat16 only if one of the five above is given.
  std::optional<bool> use_dynamic_loss_scaling{};
};

/// Makes the chosen forward ops of `program` 16-bit. Its variables keep their names and dtypes, and
/// can still be fetched. A decorated optimizer does this itself; call it for an eval program.
void auto_cast(const Program& program, const Config& config);

class OARLOCK_HIDDEN MixedPrecision;

/// An optimizer whose `minimize` calls `auto_cast` and scales the loss. The gradients that it
/// returns are those of the scaled loss. A copy of it as a plain Optimizer does the same.
class DecoratedOptimizer : public optimizer::Optimizer {
 public:
  DecoratedOptimizer(const Optimizer& inner, const Config& config);

  /// Under O2, stores the 16-bit weights on `place` now, instead of in the first run that reads
  /// them; the parameters themselves are the float32 master weights. Auto-casts `test_program` too.
  void amp_init(const std::optional<Scope>& scope = {},
                const std::optional<Program>& test_program = {},
                const Place& place = CPUPlace()) const;

  /// A float32 scalar, once `minimize` has been called. Undefined if the loss is not scaled.
  Parameter loss_scaling() const;

 private:
  DecoratedOptimizer(const Optimizer& inner, const std::shared_ptr<MixedPrecision>& precision);

  std::shared_ptr<MixedPrecision> precision_;
};

inline DecoratedOptimizer decorate(const optimizer::Optimizer& optimizer,
                                   const Config& config = {}) {
  return {optimizer, config};
}

}  // namespace oarlock::amp

OARLOCK_API_END

#include "ir/builder.h"
#include "ops/conv_unit.h"
#include "ops/norm.h"
#include "ops/row.h"

namespace oarlock::op_table {

namespace {

/// The op itself, since the builder keeps the running statistics in state and hides the rest.
Variables batch_norm(In x, bool training) {
  Variables out = ir::emit_all(ops::kBatchNorm, x,
                               {{"epsilon", 1e-3}, {"momentum", 0.8}, {"training", Dim(training)}});
  for (std::size_t i = 1; i < out.size(); ++i) out[i] = compared_only(out[i]);
  return out;
}

Variables batch_norm_with_state(const Variable& x, const F::BatchNormOptions& options) {
  const Parameter mean = create_state({3}, x.dtype(), 0.25);
  const Parameter variance = create_state({3}, x.dtype(), 2);
  const Variable y = F::batch_norm(x, mean, variance, {}, {}, options);
  return {y, compared_only(mean.variable()), compared_only(variance.variable())};
}

}  // namespace

Rows norm_rows() {
  constexpr const char* kChannels =
      "[2, 3, 4, 5]; [3]; [3]; [3] const; [3] 0.5..2 const | "
      "[7, 19]; [19]; [19]; [19] const; [19] 0.5..2 const | "
      "[3, 1, 5]; [1]; [1]; [1] const; [1] 0.5..2 const | "
      "[1, 2]; [2]; [2]; [2] const; [2] 0.5..2 const | "
      "[0, 3, 2]; [3]; [3]; [3] const; [3] 0.5..2 const | "
      "[5, 19, 17, 17]; [19]; [19]; [19] const; [19] 0.5..2 const | "
      "[97, 275]; [275]; [275]; [275] const; [275] 0.5..2 const";
  return {
      {"layer_norm",
       "[3, 7]; [7]; [7] | [2, 3, 37]; [37]; [37] | [5]; [5]; [5] | [0, 5]; [5]; [5] | "
       "float64[3, 7]; float64[7]; float64[7] | [131, 197]; [197]; [197]",
       [](In x) { return F::layer_norm(x[0], 1, x[1], x[2]); }},
      {"layer_norm_of_one_column", "[3, 1]; [1]; [1]",
       [](In x) { return F::layer_norm(x[0], 1, x[1], x[2], 0.1); }},
      {"layer_norm_over_two_axes", "[2, 3, 5]; [3, 5]",
       [](In x) { return Variables{F::layer_norm(x[0], 2), F::layer_norm(x[0], 2, x[1])}; }},
      {"rms_norm", "[3, 7]; [7] | [0, 5]; [5] | [131, 197]; [197]",
       [](In x) { return Variables{F::rms_norm(x[0], 1, x[1]), F::rms_norm(x[0])}; }},
      {"group_norm", "[2, 6!, 3, 5]; [6]; [6] | [3, 9!]; [9]; [9] | [0, 3!, 2]; [3]; [3]",
       [](In x) { return F::group_norm(x[0], 3, x[1], x[2], 0.01); }},
      {"instance_norm", "[2, 3!, 3, 5]; [3]; [3]",
       [](In x) { return F::instance_norm(x[0], x[1], x[2]); }},
      {"batch_norm_training", kChannels, [](In x) { return batch_norm(x, true); }},
      {"batch_norm_eval", kChannels, [](In x) { return batch_norm(x, false); }},
      {"batch_norm_eval_by_statistics", "[2, 3, 5]; [3]; [3]; [3]; [3] 0.5..2",
       [](In x) { return batch_norm(x, false); }},
      {"batch_norm_with_state", "[2, 3, 4, 5]",
       [](In x) { return batch_norm_with_state(x[0], {.momentum = 0.7}); }},
      {"batch_norm_with_global_stats", "[2, 3, 4, 5]",
       [](In x) { return batch_norm_with_state(x[0], {.use_global_stats = true}); }},
      {"batch_norm_add_relu", "[2, 9, 4, 5]; [9]; [9]; [9] const; [9] 0.5..2 const; [2, 9, 4, 5]",
       [](In x) { return F::relu(batch_norm({x.begin(), x.end() - 1}, true)[0] + x[5]); }},
      {"normalize", "[2, 9, 4, 5]; [9]; [9]; [9]; [9] | [0, 3]; [3]; [3]; [3]; [3]",
       [](In x) { return ir::emit(ops::kNormalize, x); }},
      // Around 100, float32 leaves a deviation five digits. The mean of squares would leave two.
      {"layer_norm_far_from_zero", "[3, 197] 99..101 const",
       [](In x) { return F::layer_norm(x[0]); }, 2e-4},
      {"batch_norm_far_from_zero", "[9001, 3] 99..101 const",
       [](In x) { return batch_norm_with_state(x[0], {}); }, 2e-4},
  };
}

}  // namespace oarlock::op_table

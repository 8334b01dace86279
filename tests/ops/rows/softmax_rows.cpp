#include "ops/row.h"

namespace oarlock::op_table {

namespace {

/// With class weights if there is a third input.
Variable cross_entropy(In x, const F::CrossEntropyOptions& options = {}) {
  return F::cross_entropy(x[0], x[1], x.size() > 2 ? x[2] : Operand(), options);
}

}  // namespace

Rows softmax_rows() {
  constexpr const char* kScores =
      "[3, 7] -4..4 | [1] | [0, 3] | [2, 3, 37] -90..90 | float64[3, 7] | "
      "[3, 4] = 1 -inf 2 -inf 0 nan 1 2 1e30 -1e30 0 1 | [131, 197] -9..9 | [2503, 10] -4..4";
  constexpr const char* kLabelled =
      "[9, 7] -4..4; int64[9] 0..6 | [9, 7] -4..4; int32[9] 0..6; [7] 0.5..2 const | "
      "[1, 1]; int64[1] = 0 | [0, 3]; int64[0] | [4, 3]; int64[4] = 2 | "
      "[5, 37] -90..90; int64[5] 0..36 | [131, 197] -9..9; int64[131] 0..196; [197] 0.5..2 const";
  return {
      {"softmax", kScores, [](In x) { return F::softmax(x[0]); }},
      {"log_softmax", kScores, [](In x) { return F::log_softmax(x[0]); }},
      {"softmax_inner_axis", "[3, 5, 7] -4..4",
       [](In x) { return Variables{F::softmax(x[0], 1), F::log_softmax(x[0], 0)}; }},
      {"softmax_masked", "[3, 5]; [5] = 0 -inf 0 -1e9 0",
       [](In x) { return F::softmax(x[0] + x[1]); }},
      {"cross_entropy", kLabelled, [](In x) { return cross_entropy(x, {.ignore_index = 2}); }},
      {"cross_entropy_smoothed", kLabelled,
       [](In x) {
         return cross_entropy(
             x, {.ignore_index = 2, .reduction = F::Reduction::none, .label_smoothing = 0.2});
       }},
      {"cross_entropy_summed",
       "[6, 5]; int64[6, 1] = 1 -100 4 | [2503, 10] -4..4; int64[2503] 0..9",
       [](In x) { return cross_entropy(x, {.reduction = F::Reduction::sum}); }},
      {"cross_entropy_learned_weights", "[9, 5]; int64[9] 0..4; [5] 0.5..2",
       [](In x) { return cross_entropy(x, {.ignore_index = 1, .label_smoothing = 0.1}); }},
      {"cross_entropy_masked_classes", "[4, 3]; int64[4] = 0 2; [3] = 0 -inf 0",
       [](In x) { return F::cross_entropy(x[0] + x[2], x[1]); }},
      {"cross_entropy_ignores_nan", "[2, 3]; int64[2] = 1 -100; [2, 1] = 0 nan",
       [](In x) { return F::cross_entropy(x[0] + x[2], x[1]); }},
      {"cross_entropy_over_channels", "[2, 5, 3, 4]; int64[2, 3, 4] 0..4",
       [](In x) { return cross_entropy(x, {.axis = 1}); }},
      {"cross_entropy_soft_labels", "[3, 5]; [3, 5] 0..0.4 | [3, 5]; [3, 5] 0..0.4; [5] 0.5..2",
       [](In x) { return cross_entropy(x, {.label_smoothing = 0.1}); }},
      {"linear_cross_entropy",
       "[2, 3, 4]; [5, 4]; int64[2, 3] = 1 -100 4 0 | [6, 4]; [5, 4] const; int64[6] 0..4 | "
       "[6, 4] const; [5, 4]; int64[6] 0..4 | [3, 4]; [5, 4]; int64[3] = -100 | "
       "[0, 4]; [5, 4]; int64[0] | [1, 4]; [5, 4]; int64[1] = 3 | "
       "[1000, 9] -2..2; [37, 9]; int64[1000] = 36 5 -100 0 17 | "
       "[7, 33]; [900, 33]; int64[7] 0..899",
       [](In x) { return F::linear_cross_entropy(x[0], x[1], x[2]); }},
      {"linear_cross_entropy_of_each_row",
       "[2, 3, 4]; [5, 4]; int64[2, 3] = 1 -100 4 0 | [4]; [5, 4]; int64[] = 2 | "
       "[6, 4] const; [5, 4] const; int64[6] 0..4",
       [](In x) { return F::linear_cross_entropy(x[0], x[1], x[2], F::Reduction::none); }},
      {"linear_cross_entropy_squared", "[7, 4]; [5, 4]; int64[7] 0..4",
       [](In x) { return square(F::linear_cross_entropy(x[0], x[1], x[2], F::Reduction::sum)); }},
      {"linear_cross_entropy_narrow_weight",
       "[6, 4]; bfloat16[5, 4] const; int64[6] 0..4 | "
       "[50, 33]; float16[300, 33] const; int64[50] 0..299",
       [](In x) { return F::linear_cross_entropy(x[0], cast(x[1], x[0].dtype()), x[2]); }},
      {"linear_cross_entropy_ignores_nan", "[2, 3]; [4, 3]; int64[2] = 1 -100; [2, 1] = 0 nan",
       [](In x) { return F::linear_cross_entropy(x[0] + x[3], x[1], x[2]); }},
  };
}

}  // namespace oarlock::op_table

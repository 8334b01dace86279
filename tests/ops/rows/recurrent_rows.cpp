#include "oarlock/nn/recurrent.h"
#include "ops/row.h"

namespace oarlock::op_table {

namespace {

// The inputs are x, the two weights, the two biases, the first states, and perhaps the lengths.
F::RecurrentWeights weights(In x) { return {x[1], x[2], x[3], x[4]}; }

F::RecurrentOptions with_lengths(In x, F::RecurrentOptions options) {
  if (is_integer(x.back().dtype())) options.lengths = x.back();
  return options;
}

Variables lstm(In x, const F::RecurrentOptions& options = {}) {
  const auto [y, h, c] = F::lstm(x[0], weights(x), x[5], x[6], with_lengths(x, options));
  return {y, h, c};
}

Variables gru(In x, const F::RecurrentOptions& options = {}) {
  const F::RecurrentResult result = F::gru(x[0], weights(x), x[5], with_lengths(x, options));
  return {result.outputs, result.hidden};
}

}  // namespace

Rows recurrent_rows() {
  // The large cases have threads share the sequences, share the units, and do so for one sequence.
  constexpr const char* kLstm =
      "[4, 3, 2]; [20, 2]; [20, 5]; [20]; [20]; [3, 5]; [3, 5] | "
      "[3, 1, 2]; [76, 2]; [76, 19]; [76]; [76]; [1, 19]; [1, 19] | "
      "[4, 5, 2]; [12, 2]; [12, 3]; [12]; [12]; [5, 3]; [5, 3]; int64[5] = 0 4 1 3 2 | "
      "[0, 2, 2]; [12, 2]; [12, 3]; [12]; [12]; [2, 3]; [2, 3] | "
      "[3, 0, 2]; [12, 2]; [12, 3]; [12]; [12]; [0, 3]; [0, 3] | "
      "[7, 101, 2]; [76, 2]; [76, 19] -0.3..0.3; [76]; [76]; [101, 19]; [101, 19]; int32[101] 0..7 "
      "| "
      "[3, 3, 2]; [908, 2]; [908, 227] -0.1..0.1; [908]; [908]; [3, 227]; [3, 227]; int64[3] = 3 1 "
      "2";
  constexpr const char* kGru =
      "[4, 3, 2]; [15, 2]; [15, 5]; [15]; [15]; [3, 5] | "
      "[3, 1, 2]; [57, 2]; [57, 19]; [57]; [57]; [1, 19] | "
      "[4, 5, 2]; [9, 2]; [9, 3]; [9]; [9]; [5, 3]; int64[5] = 0 4 1 3 2 | "
      "[0, 2, 2]; [9, 2]; [9, 3]; [9]; [9]; [2, 3] | "
      "[7, 101, 2]; [57, 2]; [57, 19] -0.3..0.3; [57]; [57]; [101, 19]; int32[101] 0..7 | "
      "[3, 1, 2]; [681, 2]; [681, 227] -0.1..0.1; [681]; [681]; [1, 227]";
  Rows rows = {
      {"lstm", kLstm, [](In x) { return lstm(x); }},
      {"lstm_reverse", kLstm, [](In x) { return lstm(x, {.reverse = true}); }},
      {"lstm_last_cell_only", "[4, 3, 2]; [20, 2]; [20, 5]",
       [](In x) { return F::lstm(x[0], {x[1], x[2]}).cell; }},
      {"gru", kGru, [](In x) { return gru(x); }},
      {"gru_reverse", kGru, [](In x) { return gru(x, {.reverse = true}); }},
      {"gru_reset_first", kGru, [](In x) { return gru(x, {.linear_before_reset = false}); }},
      {"gru_reset_first_reverse", kGru,
       [](In x) { return gru(x, {.reverse = true, .linear_before_reset = false}); }},
      {"gru_outputs_only", "[4, 3, 2]; [15, 2]; [15, 5]",
       [](In x) { return F::gru(x[0], {x[1], x[2]}).outputs; }},
  };
  for (Row& row : rows) row.has_second_gradient = false;
  return rows;
}

}  // namespace oarlock::op_table

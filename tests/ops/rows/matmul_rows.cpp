#include "ops/matmul.h"
#include "ops/row.h"

namespace oarlock::op_table {

Rows matmul_rows() {
  return {
      {"matmul",
       "[3, 5]; [5, 7] | [1, 1]; [1, 1] | [0, 3]; [3, 2] | [3, 0]; [0, 2] | [3, 2]; [2, 0] | "
       "[13, 37]; [37, 35] | [1, 37]; [37, 19] | [19, 37]; [37, 1] | [19, 1]; [1, 37] | "
       "float64[3, 5]; float64[5, 7] | [53, 67]; [67, 271] | [7, 801]; [801, 19] | "
       "[401, 19]; [19, 23]",
       [](In x) { return matmul(x[0], x[1]); }},
      {"matmul_vectors", "[5]; [5] | [5]; [2, 5, 3] | [2, 3, 5]; [5]",
       [](In x) { return matmul(x[0], x[1]); }},
      {"matmul_batched",
       "[2, 3, 5]; [2, 5, 7] | [2, 3, 5]; [5, 7] | [3, 5]; [2, 5, 7] | [2, 1, 3, 5]; [4, 5, 2] | "
       "[0, 3, 5]; [5, 2] | [2, 3, 0]; [2, 0, 2] | [2, 1, 5]; [2, 5, 1] | "
       "[2, 5, 19, 33]; [2, 5, 33, 21] | [2, 51, 43]; [2, 43, 35] | [5, 29, 43]; [43, 35]",
       [](In x) { return matmul(x[0], x[1]); }},
      {"matmul_transposed", "[5, 3]; [7, 5] | [2, 5, 3]; [2, 7, 5] | [67, 61]; [35, 67]",
       [](In x) { return matmul(x[0], x[1], true, true); }},
      {"matmul_with_itself", "[5, 3]", [](In x) { return matmul(x[0], x[0], false, true); }},
      {"matmul_of_broadcasts", "[1, 5]; [5, 1]",
       [](In x) { return matmul(broadcast_to(x[0], {7, -1}), broadcast_to(x[1], {-1, 3})); }},
      {"low_rank_sum", "[5, 7]; [5, 2]; [2, 7]",
       [](In x) { return ops::low_rank_sum(x[0], x[1], x[2], 1.5); }},
      {"linear", "[3, 5]; [5, 7]; [7] | [2, 3, 5]; [5, 7]; [7] | [3, 0]; [0, 2]; [2]",
       [](In x) { return F::linear(x[0], x[1], x[2]); }},
      {"linear_relu", "[13, 5]; [5, 19]; [19]",
       [](In x) { return F::relu(F::linear(x[0], x[1], x[2])); }},
      {"linear_gelu_residual",
       "[2, 3, 5]; [5, 7]; [7]; [2, 3, 7] | [3, 37, 19]; [19, 141]; [141]; [3, 37, 141]",
       [](In x) { return F::gelu(F::linear(x[0], x[1], x[2])) + x[3]; }},
  };
}

}  // namespace oarlock::op_table

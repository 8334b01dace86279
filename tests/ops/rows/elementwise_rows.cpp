#include "ir/builder.h"
#include "ops/row.h"

namespace oarlock::op_table {

Rows elementwise_rows() {
  constexpr const char* kSigned = "[3, 7] -4..4 | [] | [0, 3] | [13] special | [131, 197] -9..9";
  constexpr const char* kPositive = "[3, 7] 0.1..4 | [13] special | [131, 197] 0.01..50";
  constexpr const char* kNumber = "number[3, 7] | number[13] special | [37] -2..2 whole";
  constexpr const char* kNumbers =
      "number[3, 7]; number[3, 7] | number[13, 1] special; number[13] special | "
      "[37] -2..2 whole; [37] -2..2 whole";
  constexpr const char* kBroadcasts =
      "[]; [] | [1]; [1, 1] | [0, 3]; [3] | [2, 0]; [2, 1] | [3, 1, 5]; [4, 1] | [5, 37]; [] | "
      "[2, 3, 4, 5]; [3, 1, 1] | [2, 1, 3, 1, 2]; [2, 1, 3, 1] | [25013]; [25013] | "
      "[131, 197]; [197] | [131, 197]; [131, 1] | [5003, 5]; [5] | [3, 19, 21, 23]; [19, 1, 1]";
  return {
      {"neg", kNumber, [](In x) { return -x[0]; }},
      {"abs", kNumber, [](In x) { return abs(x[0]); }},
      {"sign", kNumber, [](In x) { return sign(x[0]); }},
      {"add", kNumbers, [](In x) { return x[0] + x[1]; }},
      {"subtract", kNumbers, [](In x) { return x[0] - x[1]; }},
      {"multiply", kNumbers, [](In x) { return x[0] * x[1]; }},
      {"maximum", kNumbers, [](In x) { return maximum(x[0], x[1]); }},
      {"minimum", kNumbers, [](In x) { return minimum(x[0], x[1]); }},
      {"floor_divide", kNumbers, [](In x) { return floor_divide(x[0], x[1]); }},
      {"remainder", "number[3, 7]; number[7] 1..5 | [9] -9..9; [9] -3..-1",
       [](In x) { return remainder(x[0], x[1]); }},
      {"divide", "number[3, 7]; number[3, 1] 1..5 | [13, 1] special; [13] special",
       [](In x) { return x[0] / x[1]; }},
      {"pow", "[3, 7] 0.1..3; [7] -2..2 | [9] -3..-1; [9] = 2 3 -1 | [13, 1] special; [13] special",
       [](In x) { return pow(x[0], x[1]); }},
      {"pow_of_number", "[3, 7] 0.2..3",
       [](In x) {
         return Variables{pow(x[0], 0),   pow(x[0], 1),  pow(x[0], 2),    pow(-x[0], 3),
                          pow(x[0], 0.5), pow(x[0], -1), pow(x[0], -0.5), pow(2.0, x[0])};
       }},
      {"broadcast_add", kBroadcasts, [](In x) { return x[0] + x[1]; }},
      {"broadcast_chain", kBroadcasts, [](In x) { return tanh(x[0] * x[1] + 0.5) * x[0] - x[1]; }},
      {"add_n", "[3, 7]; [3, 7]", [](In x) { return add_n({x[0], x[1], x[0]}); }},
      {"promotion", "[3, 7]; int32[7]; bool[3, 1]; uint8[]",
       [](In x) { return Variables{x[0] * x[1] * x[2], x[1] + x[3], x[1] * 0.5, x[3] + 200}; }},
      {"size_as_number", "[3, 7]", [](In x) { return x[0] / (x[0].dim(0) * x[0].dim(1)); }},

      {"square", "[3, 7] | int32[5]", [](In x) { return square(x[0]); }},
      {"reciprocal", kPositive, [](In x) { return reciprocal(x[0]); }},
      {"sqrt", kPositive, [](In x) { return sqrt(x[0]); }},
      {"rsqrt", kPositive, [](In x) { return rsqrt(x[0]); }},
      {"log", kPositive, [](In x) { return log(x[0]); }},
      {"log1p", kPositive, [](In x) { return log1p(x[0]); }},
      {"log1p_near_zero", "[37] -1e-5..1e-5 const", [](In x) { return log1p(x[0]) * 1e5; }},
      {"exp", kSigned, [](In x) { return exp(x[0]); }},
      {"tanh", kSigned, [](In x) { return tanh(x[0]); }},
      {"sigmoid", kSigned, [](In x) { return sigmoid(x[0]); }},
      {"erf", kSigned, [](In x) { return erf(x[0]); }},
      {"sin_cos", kSigned, [](In x) { return Variables{sin(x[0]), cos(x[0])}; }},
      {"rounding", kSigned, [](In x) { return Variables{floor(x[0]), ceil(x[0]), round(x[0])}; }},
      {"relu", kSigned, [](In x) { return F::relu(x[0]); }},
      {"relu6", "[5, 7] -3..9 | [37] -1..7 whole", [](In x) { return F::relu6(x[0]); }},
      {"clip", "[5, 7] | [13] special",
       [](In x) { return Variables{clip(x[0], -0.3, 0.1), clip(x[0], {}, 0.7)}; }},
      {"clip_integers", "int32[9] | uint8[9]", [](In x) { return clip(x[0], 20, 70); }},
      {"gelu", "[3, 7] -4..4 | [] | [0] | [5] = nan 100 -100 0 1e30 | [131, 197] -9..9",
       [](In x) { return Variables{F::gelu(x[0]), F::gelu(x[0], true)}; }},

      {"compare", "any[13, 1] special; any[13] special | [131, 197] 0..3 whole; [197] 0..3 whole",
       [](In x) {
         return Variables{equal(x[0], x[1]), not_equal(x[0], x[1]),
                          x[0]<x[1], x[0] <= x[1], x[0]> x[1], x[0] >= x[1]};
       }},
      {"logic", "bool[5, 7]; bool[7] | bool[131, 197]; bool[131, 1]",
       [](In x) {
         return Variables{logical_and(x[0], x[1]), logical_or(x[0], x[1]), logical_xor(x[0], x[1]),
                          logical_not(x[0])};
       }},
      {"where",
       "bool[3, 1, 7]; any[5, 7]; any[5, 1] | bool[13, 13]; [13] special; [13, 1] special | "
       "bool[131, 197]; [131, 197]; []",
       [](In x) { return where(x[0], x[1], x[2]); }},
      {"where_on_comparison", "[5, 7] | [131, 197]",
       [](In x) { return where(x[0] > 0, x[0], x[0] * 0.1); }},
      {"cast", "any[13] special | int64[5] = 16777217 -4294967297 256 257 -1 | uint8[131, 197]",
       [](In x) {
         return Variables{cast(x[0], float32), cast(x[0], float64), cast(x[0], int64),
                          cast(x[0], int32),   cast(x[0], uint8),   cast(x[0], boolean)};
       }},
      {"cast_to_wider", "[3, 7]", [](In x) { return exp(cast(x[0], float64)); }},
      {"detach", "[3, 7] -3..3 whole", [](In x) { return detach(x[0]) * x[0]; }},
      {"identity", "[3, 7]", [](In x) { return ir::emit(ir::kIdentity, {x[0]}); }},
  };
}

}  // namespace oarlock::op_table

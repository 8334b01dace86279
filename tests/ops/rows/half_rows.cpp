#include "ops/row.h"

namespace oarlock::op_table {

// 16-bit results must match bit for bit, so the arithmetic here is exact in float32.
Rows half_rows() {
  return {
      {"cast_to_half",
       "any[13] special | [131, 197] const | [3, 5, 7] -70000..70000 const | [0, 3] const",
       [](In x) { return Variables{cast(x[0], bfloat16), cast(x[0], float16)}; }},
      {"cast_from_half",
       "bfloat16[13] special | float16[13] special | bfloat16[131, 197] const | float16[3, 5, 7] "
       "const",
       [](In x) {
         return Variables{cast(x[0], float32), cast(x[0], float64),  cast(x[0], int32),
                          cast(x[0], boolean), cast(x[0], bfloat16), cast(x[0], float16)};
       }},
      {"cast_rounds_in_a_chain", "[7, 19] const",
       [](In x) { return Variables{cast(cast(x[0] * 2, bfloat16), float32) - x[0] * 2}; }},
      {"half_arithmetic",
       "bfloat16[3, 19] -9..9 whole; bfloat16[3, 19] -9..9 whole | float16[3, 19] -9..9 whole; "
       "float16[3, 19] -9..9 whole",
       [](In x) { return F::relu(x[0] * x[1] + 1); }},
      {"half_sum", "bfloat16[3, 1001] 0..9 whole | float16[3, 3001] 0..9 whole",
       [](In x) { return sum(x[0], {1}); }},
      {"half_matmul",
       "bfloat16[5, 301] 0..9 whole const; bfloat16[301, 19] 0..9 whole const | float16[5, 301] "
       "0..9 whole const; float16[301, 19] 0..9 whole const",
       [](In x) { return matmul(x[0], x[1]); }},
      {"half_movement", "bfloat16[3, 5] const | float16[19, 37] const",
       [](In x) { return Variables{transpose(x[0], {1, 0}), concat({x[0], x[0]}, 1)}; }},
  };
}

}  // namespace oarlock::op_table

#include "ops/indexing.h"
#include "ops/row.h"

namespace oarlock::op_table {

Rows indexing_rows() {
  return {
      {"gather",
       "any[5, 3]; int64[7] 0..4 | [5, 3]; int32[2, 4] 0..4 | [5]; uint8[] 0..4 | "
       "[1, 1]; int64[1] = 0 | [5, 3]; int64[0] | [0, 3]; int64[0] | [131, 67]; int64[401] 0..130",
       [](In x) { return gather(x[0], x[1]); }},
      {"gather_inner_axis",
       "[3, 5, 2]; int64[2, 4] 0..4 | [3, 5]; int64[7] 0..4 | [3, 5, 2]; int64[] = 3 | "
       "[3, 19, 21, 23]; int64[25] 0..18 | [131, 67]; int64[201] 0..66",
       [](In x) { return gather(x[0], x[1], 1); }},
      {"scatter_add",
       "number[5, 3]; int64[7] 0..4; number[7, 3] | [5]; int64[2, 3] = 2; [2, 3] | "
       "[5, 3]; int64[0]; [0, 3] | [131, 67]; int64[401] 0..130; [401, 67]",
       [](In x) { return scatter_add(x[0], x[1], x[2]); }},
      {"scatter_add_inner_axis", "[3, 5, 2]; int64[2, 4] 0..4; [3, 2, 4, 2]",
       [](In x) { return scatter_add(x[0], x[1], x[2], -2); }},
      {"scatter_add_to_itself", "[5, 3]; int64[5] = 1 2 3 4 4",
       [](In x) {
         const Variable doubled = x[0] * 2;
         return scatter_add(doubled, x[1], doubled);
       }},
      {"scatter",
       "[5, 3]; int64[7] 0..4; [7, 3] | [5, 3]; int64[1] = 4; [1, 3] | [5, 3]; int64[0]; [0, 3] | "
       "[131, 67]; int64[41] 0..130; [41, 67]",
       [](In x) { return ops::scatter(x[0], x[1], x[2]); }},
      {"scatter_inner_axis", "[3, 5, 2]; int64[2, 2] 0..4; [3, 2, 2, 2]",
       [](In x) { return ops::scatter(x[0], x[1], x[2], 1); }},
      {"take_along_axis",
       "any[3, 5, 2]; int64[3, 7, 2] 0..4 | [3, 5]; int32[3, 1] 0..4 | [3, 5]; int64[3, 0] | "
       "[131, 67]; int64[131, 201] 0..66",
       [](In x) { return take_along_axis(x[0], x[1], 1); }},
      {"add_along_axis",
       "number[3, 5]; int64[7, 5] 0..2; number[7, 5] | [1]; int64[1] = 0; [1] | "
       "[67, 131]; int64[201, 131] 0..66; [201, 131]",
       [](In x) { return add_along_axis(x[0], x[1], x[2], 0); }},
      {"embedding", "int64[3, 7] 0..4; [5, 3] | int64[9, 45] 0..130; [131, 67]",
       [](In x) { return F::embedding(x[0], x[1]); }},
      {"embedding_with_padding", "int64[3, 7] 0..4; [5, 3]!",
       [](In x) { return F::embedding(x[0], x[1], 2); }},
  };
}

}  // namespace oarlock::op_table

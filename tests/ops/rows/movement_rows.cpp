#include "ops/row.h"

namespace oarlock::op_table {

Rows movement_rows() {
  return {
      {"reshape", "any[2, 3, 4] | [1, 1, 1] | [3, 0, 2]",
       [](In x) {
         return Variables{reshape(x[0], {-1}), reshape(x[0], {0, -1, 1}), flatten(x[0], 0, 1)};
       }},
      {"squeeze", "[1, 3, 1, 5]",
       [](In x) { return Variables{squeeze(x[0], {-2}), unsqueeze(x[0], {1, -1})}; }},
      {"transpose", "any[3, 5, 7] | [1, 1, 1] | [3, 0, 2] | [3, 67, 131] | int64[3, 67, 131]",
       [](In x) {
         return Variables{transpose(x[0], {2, 0, 1}), swap_axes(x[0], -1, -2),
                          move_axis(x[0], 0, 1)};
       }},
      {"transpose_and_reshape", "[2, 3, 4, 5] | [3, 19, 21, 23]",
       [](In x) { return flatten(transpose(x[0], {0, 2, 1, 3}), 2) * 2; }},
      {"broadcast_to", "any[3, 1] | [1, 1] | [0, 1]",
       [](In x) { return broadcast_to(x[0], {2, -1, 5}); }},
      {"tile", "[2, 3] | [0, 1]", [](In x) { return tile(x[0], {3, 2}); }},
      {"slice", "any[5, 7] | [1, 1] | [0, 3] | [131, 397]",
       [](In x) {
         return Variables{slice(x[0], 0, 1, -1), slice(x[0], 1, {}, {}, 2),
                          slice(x[0], 1, -4, 100, 3), slice(x[0], 0, 3, 2)};
       }},
      {"slice_backwards", "[5, 7] | [1, 1] | [0, 3] | [131, 397]",
       [](In x) {
         return Variables{slice(x[0], 0, {}, {}, -1), slice(x[0], 1, -2, 0, -2),
                          slice(x[0], 1, 100, -100, -3), slice(x[0], 0, 1, 3, -1)};
       }},
      {"slice_by_size", "[9, 3]; [4] const",
       [](In x) {
         return Variables{slice(x[0], 0, {}, x[1].dim(0)), slice(x[0], 0, 0 - x[1].dim(0), {})};
       }},
      {"select", "[3, 5, 7]",
       [](In x) { return Variables{select(x[0], 1, -1), select(x[0], 0, 2)}; }},
      {"flip", "[3, 5, 7] | [2, 0, 1]", [](In x) { return flip(x[0], {0, -1}); }},
      {"split", "any[3, 7] | [0, 3] | [131, 197]",
       [](In x) { return split(x[0], {2, 0, -1, 1}, 1); }},
      {"split_with_unused_parts", "[7, 3]", [](In x) { return split(x[0], {2, -1, 1})[1]; }},
      {"chunk", "[2, 3, 12]", [](In x) { return chunk(x[0], 3, -1); }},
      {"concat",
       "any[2, 3, 5]; any[2, 1, 5] | [2, 0]; [2, 3] | [0, 2]; [0, 3] | "
       "[3, 19, 21, 23]; [3, 5, 21, 23]",
       [](In x) { return concat({x[0], x[1], x[0]}, 1); }},
      {"concat_outermost", "[2, 5]; [3, 5] | [131, 197]; [1, 197]",
       [](In x) { return concat(x, 0); }},
      {"stack", "[3, 5]; [3, 5] | []; []", [](In x) { return stack(x, -1); }},
      {"pad", "any[2, 3, 5] | [1, 1, 1] | [2, 0, 3] | [3, 67, 131]",
       [](In x) {
         return Variables{pad(x[0], {0, 2, 1}, {1, 0, 3}, 1), pad(x[0], {0, 1, 0}, {0, 1, 0})};
       }},
      {"triangles", "any[2, 3, 5] | [5, 3] | [13, 13] special",
       [](In x) { return Variables{tril(x[0]), triu(x[0], 1), tril(x[0], -2)}; }},
  };
}

}  // namespace oarlock::op_table

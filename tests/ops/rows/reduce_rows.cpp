#include "ops/row.h"

namespace oarlock::op_table {

namespace {

using Reduce = Variable (*)(const Operand&, const Ints&, bool);

/// Over each set of the three axes.
Variables over_all_axes(Reduce reduce, const Variable& x) {
  return {reduce(x, {}, false),    reduce(x, {0}, true),    reduce(x, {1}, false),
          reduce(x, {-1}, false),  reduce(x, {0, 1}, true), reduce(x, {2, 0}, false),
          reduce(x, {1, 2}, false)};
}

Variables top_three(const Variable& x, std::int64_t axis, bool largest) {
  const TopK top = topk(x, 3, axis, largest);
  return {top.values, top.indices};
}

}  // namespace

Rows reduce_rows() {
  constexpr const char* kOrdered =
      "any[3, 5, 7] | [1, 1, 1] | [3, 4, 5] -2..2 whole | [2, 13, 3] special | "
      "[3, 2, 5] = -inf | [7, 5, 733]";
  return {
      {"sum",
       "any[3, 5, 7] | int64[3, 2, 5] special | [1, 1, 1] | [3, 0, 5] | [2, 3, 2] = inf 1 -inf 2 | "
       "[7, 5, 733] | [1201, 7, 3] 0..1 | [29, 31, 37]",
       [](In x) { return over_all_axes(sum, x[0]); }},
      {"sum_of_scalar", "[]", [](In x) { return sum(x[0]); }},
      {"sum_of_many", "[200003] 0.9..1.1 const", [](In x) { return sum(x[0]); }},
      {"sum_of_broadcast", "[5, 1]",
       [](In x) { return over_all_axes(sum, broadcast_to(x[0], {3, -1, 7})); }},
      {"sum_of_product", "[2, 3, 4, 5]; [3, 1, 1] | [5, 19, 17, 17]; [19, 1, 1]",
       [](In x) { return sum(square(x[0] - x[1]), {0, 2, 3}); }},
      {"mean", "[3, 5, 7] | int32[3, 5, 7] | [2, 0, 3] const",
       [](In x) { return over_all_axes(mean, x[0]); }},
      {"amax", kOrdered, [](In x) { return over_all_axes(amax, x[0]); }},
      {"amin", kOrdered, [](In x) { return over_all_axes(amin, x[0]); }},
      {"amax_of_no_rows", "[0, 5]", [](In x) { return amax(x[0], {1}); }},
      {"any_all", "bool[3, 2, 2] | bool[2, 0, 3]",
       [](In x) { return Variables{any(x[0], {1}), all(x[0], {1}), any(x[0]), all(x[0])}; }},
      {"variance", "[3, 5, 7]",
       [](In x) { return Variables{variance(x[0], {1}), variance(x[0], {}, false, true)}; }},
      {"logsumexp", "[3, 5, 7] -90..90 | [2, 3, 2] = -inf -inf 1 inf",
       [](In x) { return over_all_axes(logsumexp, x[0]); }},
      {"cumsum", "any[3, 7] | [1, 1] | [0, 3]",
       [](In x) { return Variables{cumsum(x[0], 0), cumsum(x[0], -1)}; }},
      {"argmax", "number[3, 7] | [5, 9] 0..2 whole | [13, 3] special | [1, 1] | [131, 197]",
       [](In x) {
         return Variables{argmax(x[0]), argmax(x[0], 0), argmax(x[0], -1, true), argmin(x[0], 1)};
       }},
      {"topk_largest", "number[2, 7] | [2, 3] | [0, 4] | [5, 9] 0..2 whole | [2, 13] special",
       [](In x) { return top_three(x[0], -1, true); }},
      {"topk_smallest", "[7, 2, 3] | [9, 5] 0..2 whole | [13, 2] special",
       [](In x) { return top_three(x[0], 0, false); }},
  };
}

}  // namespace oarlock::op_table

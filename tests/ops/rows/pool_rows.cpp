#include "ops/row.h"

namespace oarlock::op_table {

namespace {

Variables both_pools(const Variable& x, const F::PoolOptions& options) {
  return {F::max_pool(x, options), F::avg_pool(x, options)};
}

Variables both_adaptive_pools(const Variable& x, const Shape& size) {
  return {F::adaptive_max_pool(x, size), F::adaptive_avg_pool(x, size)};
}

}  // namespace

Rows pool_rows() {
  return {
      {"pool",
       "[2, 3, 6, 7] | [1, 1, 2, 2] | [0, 3, 4, 4] | [2, 3, 9] | float64[1, 2, 4, 5] | "
       "[2, 19, 4, 6] 0..1 whole | [2, 9, 4, 5] special | [1, 9, 2, 4] = -inf | [5, 19, 18, 21] | "
       "[2, 275, 6, 8]",
       [](In x) { return both_pools(x[0], {.kernel_size = {2}}); }},
      {"pool_overlapping",
       "[2, 3, 6, 7] | [1, 2, 1, 1] | [2, 19, 5, 6] -2..-1 whole | [5, 19, 18, 21]",
       [](In x) { return both_pools(x[0], {.kernel_size = {3}, .stride = {2}, .padding = {1}}); }},
      {"pool_asymmetric", "[2, 3, 7, 11]",
       [](In x) {
         return both_pools(x[0],
                           {.kernel_size = {3, 2}, .stride = {1, 3}, .padding = {0, 2, 1, 0}});
       }},
      {"pool_ceil_mode", "[2, 3, 6, 7] | [1, 2, 3, 5] | [2, 3, 8]",
       [](In x) {
         return both_pools(x[0],
                           {.kernel_size = {2}, .stride = {2}, .padding = {1}, .ceil_mode = true});
       }},
      {"pool_same", "[2, 3, 6, 7]",
       [](In x) {
         return both_pools(x[0], {.kernel_size = {3}, .stride = {2}, .same_padding = true});
       }},
      {"pool_counting_padding", "[2, 3, 6, 7]",
       [](In x) {
         return F::avg_pool(x[0], {.kernel_size = {3},
                                   .stride = {2},
                                   .padding = {1},
                                   .ceil_mode = true,
                                   .exclusive = false});
       }},
      {"pool_adaptive", "[2, 3, 7, 11] | [1, 2, 2, 3] | [1, 2, 6, 8] | [5, 19, 18, 21]",
       [](In x) { return both_adaptive_pools(x[0], {3, 4}); }},
      {"pool_adaptive_1d", "[2, 3, 7]", [](In x) { return both_adaptive_pools(x[0], {3}); }},
      {"pool_global", "[2, 3, 5, 7] | [0, 3, 2, 2] | [9, 67, 7, 7]",
       [](In x) { return both_adaptive_pools(x[0], {1, 1}); }},
  };
}

}  // namespace oarlock::op_table

#include "ops/row.h"

namespace oarlock::op_table {

namespace {

/// With a mask if there is a fourth input.
Variable attention(In x, const F::AttentionOptions& options = {}) {
  return F::attention(x[0], x[1], x[2], x.size() > 3 ? x[3] : Operand(), options);
}

/// [B, T, 3 * H * D] cut into queries, keys and values of two heads, as a transformer does.
Variables packed_heads(const Variable& packed) {
  Variables heads = chunk(packed, 3, -1);
  for (Variable& part : heads) part = swap_axes(reshape(part, {0, 0, 2, -1}), 1, 2);
  return heads;
}

}  // namespace

Rows attention_rows() {
  constexpr const char* kSizes =
      "[2, 3, 5, 4]; [2, 3, 7, 4]; [2, 3, 7, 3] | [1, 2, 7, 3]; [1, 2, 4, 3]; [1, 2, 4, 5] | "
      "[1, 1, 1, 1]; [1, 1, 1, 1]; [1, 1, 1, 1] | [0, 2, 3, 4]; [0, 2, 3, 4]; [0, 2, 3, 4] | "
      "[1, 2, 0, 4]; [1, 2, 3, 4]; [1, 2, 3, 4] | "
      "[2, 2, 53, 19]; [2, 2, 53, 19]; [2, 2, 53, 17] | "
      "[1, 1, 53, 9] -2..2; [1, 1, 531, 9] -2..2; [1, 1, 531, 3]";
  return {
      {"attention", kSizes, [](In x) { return attention(x); }},
      {"attention_causal", kSizes,
       [](In x) { return attention(x, {.causal = true, .scale = 0.7}); }},
      {"attention_dropout", kSizes, [](In x) { return attention(x, {.dropout = 0.3}); }},
      {"attention_dropout_off", "[2, 2, 3, 4]; [2, 2, 5, 4]; [2, 2, 5, 4]",
       [](In x) { return attention(x, {.dropout = 0.3, .training = false}); }},
      {"attention_bool_mask",
       "[2, 3, 5, 4]; [2, 3, 7, 4]; [2, 3, 7, 3]; bool[2, 1, 1, 7] | "
       "[2, 3, 5, 4]; [2, 3, 7, 4]; [2, 3, 7, 3]; bool[5, 7] | "
       "[1, 2, 53, 5]; [1, 2, 531, 5]; [1, 2, 531, 3]; bool[53, 531]",
       [](In x) { return attention(x); }},
      {"attention_fully_masked",
       "[2, 2, 3, 4]; [2, 2, 5, 4]; [2, 2, 5, 3]; [3, 1] = 0 -inf 0 | "
       "[2, 2, 3, 4]; [2, 2, 5, 4]; [2, 2, 5, 3]; bool[2, 1, 1, 1] = 0 1",
       [](In x) { return attention(x); }},
      // The mask swallows the scores, so finite differences by the queries and keys see nothing.
      {"attention_large_negative_mask",
       "[2, 2, 3, 4] -1..1 whole; [2, 2, 5, 4]; [2, 2, 5, 3]; [3, 1] = 0 -1e9 0 | "
       "[2, 2, 3, 4]; [2, 2, 5, 4]; [2, 2, 5, 3]; [5] = 0 -1e9 0",
       [](In x) { return attention(x); }},
      {"attention_learned_mask",
       "[2, 3, 5, 4]; [2, 3, 7, 4]; [2, 3, 7, 3]; [3, 5, 7] | "
       "[2, 3, 5, 4] const; [2, 3, 7, 4] const; [2, 3, 7, 3] const; [2, 1, 1, 7]",
       [](In x) { return attention(x); }},
      {"attention_with_everything",
       "[2, 2, 5, 4]; [2, 2, 5, 4]; [2, 2, 5, 3]; [2, 1, 1, 5] = -inf 0 0.5 | "
       "[2, 2, 5, 4]; [2, 2, 5, 4]; [2, 2, 5, 3]; [5, 5]",
       [](In x) { return attention(x, {.causal = true, .dropout = 0.25}); }},
      {"attention_with_itself", "[2, 2, 5, 4]", [](In x) { return attention({x[0], x[0], x[0]}); }},
      {"attention_on_packed_heads", "[2, 5, 24!] | [3, 51, 96]",
       [](In x) {
         return flatten(swap_axes(attention(packed_heads(x[0]), {.causal = true}), 1, 2), 2);
       }},
  };
}

}  // namespace oarlock::op_table

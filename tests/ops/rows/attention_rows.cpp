#include <cmath>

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

/// With the query indices, key ends and positions that follow the values.
Variable with_lists(In x, std::int64_t window, double dropout = 0) {
  return F::causal_attention(x[0], x[1], x[2],
                             {.query_indices = x[3],
                              .key_ends = x[4],
                              .positions = x[5],
                              .window = window,
                              .dropout = dropout});
}

/// A row of a prefix of 40 tokens, and then sequences of 75.
Variable on_shared_prefix(In x, std::int64_t window, double dropout = 0) {
  const Variable index = unsqueeze(arange(x[1].dim(2)), {0});
  const Variable start = floor_divide(index - 40, 75) * 75;
  return F::causal_attention(x[0], x[1], x[2],
                             {.key_ends = where(index < 40, 1000, start + 115),
                              .positions = where(index < 40, index, index - start),
                              .window = window,
                              .dropout = dropout});
}

/// The keys and values of each row are NaN after its last query.
Variable on_cache(In x, std::int64_t window) {
  const Variable is_filled =
      unsqueeze(arange(x[1].dim(2)), {1}) <= unsqueeze(amax(x[3], {1}), {1, 2, 3});
  const auto cache = [&](const Variable& all) { return where(is_filled, all, std::nan("")); };
  return F::causal_attention(x[0], cache(x[1]), cache(x[2]),
                             {.query_indices = x[3], .window = window});
}

}  // namespace

Rows attention_rows() {
  constexpr const char* kSizes =
      "[2, 3, 5, 4]; [2, 3, 7, 4]; [2, 3, 7, 3] | [1, 2, 7, 3]; [1, 2, 4, 3]; [1, 2, 4, 5] | "
      "[1, 1, 1, 1]; [1, 1, 1, 1]; [1, 1, 1, 1] | [0, 2, 3, 4]; [0, 2, 3, 4]; [0, 2, 3, 4] | "
      "[1, 2, 0, 4]; [1, 2, 3, 4]; [1, 2, 3, 4] | "
      "[2, 2, 53, 19]; [2, 2, 53, 19]; [2, 2, 53, 17] | "
      "[1, 1, 53, 9] -2..2; [1, 1, 531, 9] -2..2; [1, 1, 531, 3]";
  constexpr const char* kLists =
      "[2, 4, 3, 4]; [2, 2, 6, 4]; [2, 2, 6, 3]; int64[2, 3] -1..7; int64[2, 6] 0..9; "
      "int64[2, 6] 0..5 | "
      "[2, 2, 3, 4]; [2, 2, 6, 4]; [2, 2, 6, 3]; int64[1, 3] 0..5; int64[1, 6] 3..9; "
      "int64[1, 6] 0..5 | "
      "[1, 2, 3, 4]; [1, 1, 4, 4]; [1, 1, 4, 3]; int64[1, 3] = 2 -1e30 1e18; "
      "int64[1, 4] = 1e30 -1e30 3; int64[1, 4] = -1e18 1e18 0 | "
      "[1, 6, 53, 9]; [1, 3, 150, 9]; [1, 3, 150, 5]; int64[1, 53] -5..160; int64[1, 150] 0..170; "
      "int64[1, 150] 0..9";
  constexpr const char* kPacked = "[1, 3, 270, 8]; [1, 1, 270, 8]; [1, 1, 270, 5]";
  // Without gradients, few queries take a path of their own.
  constexpr const char* kCached =
      "[2, 4, 1, 4] const; [2, 2, 6, 4] const; [2, 2, 6, 3] const; int64[2, 1] = 0 4 | "
      "[2, 2, 2, 4]; [2, 1, 6, 4]; [2, 1, 6, 3]; int64[2, 2] = 1 2 4 4 | "
      "[2, 6, 3, 19] const; [2, 2, 200, 19] const; [2, 2, 200, 17] const; "
      "int64[2, 3] = 160 161 162 -1 3 70 | "
      "[1, 2, 20, 19] const; [1, 2, 200, 19] const; [1, 2, 200, 17] const; int64[1, 20] 90..140";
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
      {"attention_without_gradient",
       "[2, 2, 3, 4] const; [2, 2, 5, 4] const; [2, 2, 5, 1] const; bool[3, 5]",
       [](In x) { return attention(x, {.dropout = 0.25}); }},
      {"causal_attention",
       "[2, 6, 5, 4]; [2, 2, 5, 4]; [2, 2, 5, 3] | [1, 2, 0, 4]; [1, 1, 3, 4]; [1, 1, 3, 4] | "
       "[1, 9, 101, 16]; [1, 3, 101, 16]; [1, 3, 101, 16]",
       [](In x) { return F::causal_attention(x[0], x[1], x[2]); }},
      {"causal_attention_window",
       "[1, 2, 7, 4]; [1, 2, 7, 4]; [1, 2, 7, 3] | [1, 2, 7, 4]; [1, 1, 4, 4]; [1, 1, 4, 3] | "
       "[1, 4, 150, 8]; [1, 2, 150, 8]; [1, 2, 150, 3]",
       [](In x) { return F::causal_attention(x[0], x[1], x[2], {.window = 3, .scale = 0.7}); }},
      {"causal_attention_lists", kLists, [](In x) { return with_lists(x, 0); }},
      {"causal_attention_lists_and_window", kLists, [](In x) { return with_lists(x, 3, 0.25); }},
      {"causal_attention_shared_prefix", kPacked,
       [](In x) { return on_shared_prefix(x, 0, 0.25); }},
      {"causal_attention_shared_prefix_window", kPacked,
       [](In x) { return on_shared_prefix(x, 60); }},
      {"causal_attention_cache", kCached, [](In x) { return on_cache(x, 0); }},
      {"causal_attention_cache_window", kCached, [](In x) { return on_cache(x, 55); }},
      {"rotary",
       "[2, 3, 5, 4]; [2, 5, 2] const; [2, 5, 2] const | [2, 2, 3, 2]; [1, 3, 1]; [1, 3, 1] | "
       "[0, 2, 3, 4]; [0, 3, 2] const; [0, 3, 2] const | "
       "[2, 9, 101, 38]; [1, 101, 19] const; [1, 101, 19] const",
       [](In x) { return F::rotary(x[0], x[1], x[2]); }},
  };
}

}  // namespace oarlock::op_table

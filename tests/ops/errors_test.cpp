#include <gtest/gtest.h>

#include <functional>
#include <source_location>
#include <string>

#include "oarlock/oarlock.h"

namespace oarlock {
namespace {

namespace F = nn::functional;

class OpErrors : public testing::Test {
 protected:
  Variable feed(const Shape& shape, DType dtype = float32) {
    return data(unique_name("feed"), shape, dtype);
  }

  /// The message must start with `start`, give `reason`, and end with the line of this call.
  static void refused(const std::function<void()>& build, const std::string& start,
                      const std::string& reason,
                      std::source_location where = std::source_location::current()) {
    const testing::ScopedTrace trace(where.file_name(), static_cast<int>(where.line()), "");
    std::string message = "nothing was refused";
    try {
      build();
    } catch (const InternalError&) {
      throw;
    } catch (const Error& error) {
      message = error.what();
    }
    EXPECT_TRUE(message.starts_with(start)) << message;
    EXPECT_NE(message.find(reason), std::string::npos) << message;
    EXPECT_TRUE(message.ends_with("errors_test.cpp:" + std::to_string(where.line()))) << message;
  }

 private:
  ProgramGuard guard_{Program(), Program()};
};

TEST_F(OpErrors, Elementwise) {
  const Variable x = feed({"B", 3});
  const Variable y = feed({4});
  const Variable flags = feed({3}, boolean);
  const Variable bytes = feed({3}, uint8);
  refused([&] { x + y; }, "add(float32[B, 3], float32[4])", "3 and 4");
  refused([&] { flags + flags; }, "add(bool[3], bool[3])", "cast them first");
  refused([&] { where(x, x, 0); }, "where(float32[B, 3], ", "must be bool");
  refused([&] { clip(x, 2, 1); }, "clip(float32[B, 3])", "2 is above the upper bound 1");
  refused([&] { clip(bytes, 2, 1); }, "clip(uint8[3])", "2 is above the upper bound 1");
  refused([&] { F::gelu(bytes); }, "gelu(uint8[3])", "needs floats");
  refused([&] { bytes + 300; }, "scalar", "300");
  refused([&] { x + Variable(); }, "operand", "undefined");
}

TEST_F(OpErrors, Reductions) {
  const Variable x = feed({0, 3});
  refused([&] { sum(x, {2}); }, "sum(float32[0, 3])", "no axis 2");
  refused([&] { mean(x, {1, -1}); }, "mean(float32[0, 3])", "twice");
  refused([&] { amax(x, {0}); }, "max(float32[0, 3])", "at least 1");
  refused([&] { topk(x, 4); }, "top_k(float32[0, 3])", "at least 4, but is 3");
  refused([&] { F::softmax(x, 0); }, "softmax(", "at least 1");
}

TEST_F(OpErrors, Movement) {
  const Variable x = feed({2, 3});
  const Variable y = feed({4, 5});
  refused([&] { reshape(x, {4, -1}); }, "reshape(float32[2, 3])", "do not fill");
  refused([&] { reshape(x, {-1, -1}); }, "reshape(float32[2, 3])", "only one size");
  refused([&] { transpose(x, {0, 0}); }, "transpose(float32[2, 3])", "[0, 0] is not an order");
  refused([&] { squeeze(x, {0}); }, "squeeze(float32[2, 3])", "does not have size 1");
  refused([&] { broadcast_to(x, {2, 4}); }, "broadcast(float32[2, 3])", "3 and 4");
  refused([&] { slice(x, 0, 0, 1, 0); }, "slice(float32[2, 3])", "step cannot be 0");
  refused([&] { select(x, 1, 3); }, "select(float32[2, 3])", "index 3 is outside");
  refused([&] { split(x, {1, 1}, 1); }, "split(float32[2, 3])", "3 and 2");
  refused([&] { chunk(x, 2, 1); }, "chunk(float32[2, 3])", "2 equal parts");
  refused([&] { concat({x, y}); }, "concat(float32[2, 3], float32[4, 5])", "3 and 5");
  refused([&] { pad(x, {0, -1}, {0, 0}); }, "pad(float32[2, 3])", "-1 is negative");
  refused([&] { tril(flatten(x)); }, "tril(float32[6])", "needs matrices");
}

TEST_F(OpErrors, IndexingAndProducts) {
  const Variable x = feed({2, 3});
  const Variable ids = feed({5}, int64);
  refused([&] { gather(x, x); }, "gather(float32[2, 3])", "must be integers");
  refused([&] { scatter_add(x, ids, x); }, "scatter_add(float32[2, 3], int64[5], ", "5 and 2");
  refused([&] { take_along_axis(x, ids, 0); }, "take_along_axis(float32[2, 3], int64[5])", "axes");
  refused([&] { F::embedding(ids, x, 2); }, "embedding(int64[5], float32[2, 3])", "padding_idx 2");
  refused([&] { matmul(x, x); }, "matmul(float32[2, 3], float32[2, 3])", "inner sizes differ");
  refused([&] { matmul(ids, ids); }, "matmul(int64[", "needs floats");
}

TEST_F(OpErrors, Windows) {
  const Variable x = feed({"B", 4, 5, 5});
  const Variable w = feed({6, 4, 3, 3});
  const std::string conv = "conv(float32[B, 4, 5, 5], float32[6, 4, 3, 3]";
  refused([&] { F::conv(x, w, {}, {.groups = 2}); }, conv, "4 and 8");
  refused([&] { F::conv(x, w, {}, {.dilation = {3}}); }, conv, "at least 7, but is 5");
  refused([&] { F::conv(x, w, feed({5})); }, conv, "6 and 5");
  refused([&] { F::conv(x, w, {}, {.stride = {0}}); }, "conv(", "stride must be at least 1");
  refused([&] { F::conv_transpose(x, w); }, "conv_", "4 and 6");
  refused([&] { F::max_pool(x, {.kernel_size = {6}}); }, "max_pool(float32[B, 4, 5, 5])", "fit");
  refused([&] { F::avg_pool(x, {{2}, {2}, {2}}); }, "avg_pool(", "exceed the padding");
}

TEST_F(OpErrors, Composites) {
  const Variable x = feed({2, 4, 5, 6});
  const Variable v = feed({5});
  refused([&] { F::layer_norm(x, 1, v); }, "layer_norm(float32[2, 4, 5, 6], ", "6 and 5");
  refused([&] { F::group_norm(x, 3); }, "group_norm(float32[2, 4, 5, 6])", "3 groups");
  refused([&] { F::dropout(x, 1.5); }, "dropout(float32[2, 4, 5, 6]", "not 1.5");
  refused([&] { F::attention(x, x, x, feed({5, 6})); }, "attention(", "6 and 5");
  refused([&] { F::attention(v, v, v); }, "attention(float32[5], ", "[batch, heads");
}

TEST_F(OpErrors, PartsOfADecoder) {
  const Variable q = feed({2, 4, 5, 6});
  const Variable k = feed({2, 3, 5, 6});
  refused([&] { F::causal_attention(q, k, k); }, "attention(", "whole groups");
  refused([&] { F::causal_attention(q, q, q, {.window = -1}); }, "attention(", "cannot be -1");
  refused([&] { F::causal_attention(q, q, q, {.key_ends = feed({2, 4}, int64)}); }, "attention(",
          "their ends");
  refused([&] { F::rotary(q, feed({2, 5, 6}), feed({2, 5, 6})); }, "rotary(", "twice the number");
  refused([&] { F::linear_cross_entropy(feed({2, 4, 6}), feed({9, 6}), feed({4, 2}, int64)); },
          "linear_cross_entropy(", "without its last axis");
  refused([&] { F::linear_cross_entropy(feed({2, 6}), feed({6, 9}), feed({2}, int64)); },
          "linear_cross_entropy(", "6 and 9");
}

TEST_F(OpErrors, LabelsMustMatchTheLogitsExactly) {
  const Variable logits = feed({2, 4, 5});
  const std::string start = "cross_entropy(float32[2, 4, 5], ";
  refused([&] { F::cross_entropy(logits, feed({8}, int64)); }, start, "without axis 2");
  refused([&] { F::cross_entropy(logits, feed({4, 2}, int64)); }, start, "without axis 2");
  refused([&] { F::cross_entropy(logits, feed({2, 1}, int64)); }, start, "without axis 2");
  refused([&] { F::cross_entropy(logits, feed({2, 4})); }, start, "must be integers");
  refused([&] { F::cross_entropy(logits, feed({1, 4, 5})); }, start, "shape of the logits");
}

}  // namespace
}  // namespace oarlock

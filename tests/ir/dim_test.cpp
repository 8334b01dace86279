#include <cmath>

#include "base/philox.h"
#include "support/checks.h"

namespace oarlock::checks {
namespace {

TEST(Dim, EqualSizesLookEqual) {
  const Dim b = "B";
  const Dim t = "T";
  EXPECT_TRUE((b + 1) * (t + 2) == t * b + 2 * b + t + 2);
  EXPECT_TRUE(b * t * 6 / (t * 2) == 3 * b);
  EXPECT_TRUE((t - 1) / 2 + 1 == (t + 1) / 2);
  EXPECT_TRUE(min(t, t + 1) == t);
  EXPECT_TRUE(max(t, 0) == t);
  EXPECT_TRUE(min(b, t) == min(t, b));
  EXPECT_FALSE(t / 2 * 2 == t);
  EXPECT_EQ(to_string(Shape{b * t, (t + 1) / 2, min(t, 4) - b}), "[B*T, (T+1)/2, -B+min(T,4)]");
}

TEST(Dim, RefusesWhatHasNoValue) {
  EXPECT_TRUE(refused([] { Dim("B").value(); }, {"B", "not known"}));
  EXPECT_TRUE(refused([] { Dim("B") / 0; }, {"divided by zero"}));
  EXPECT_TRUE(refused([] { Dim(1LL << 62) * 4; }, {"too large"}));
}

// Builds an expression and its value side by side, and checks that simplifying kept the value.
TEST(Dim, RandomExpressionsKeepTheirValue) {
  for (std::uint32_t trial = 0; trial < 300; ++trial) {
    std::uint64_t position = 0;
    const auto pick = [&](std::size_t count) {
      return static_cast<std::int64_t>(philox({.stream = trial}, position++)[0] % count);
    };
    const Ints symbols = {pick(7), pick(7)};
    std::vector<std::pair<Dim, std::int64_t>> terms = {
        {"a", symbols[0]}, {"b", symbols[1]}, {2, 2}, {-3, -3}};
    for (int step = 0; step < 6; ++step) {
      const auto [x, i] = terms[pick(terms.size())];
      const auto [y, j] = terms[pick(terms.size())];
      std::vector<std::pair<Dim, std::int64_t>> options = {{x + y, i + j},
                                                           {x - y, i - j},
                                                           {x * y, i * j},
                                                           {min(x, y), std::min(i, j)},
                                                           {max(x, y), std::max(i, j)}};
      if (j != 0)
        options.emplace_back(
            x / y, std::llround(std::floor(static_cast<double>(i) / static_cast<double>(j))));
      const auto& [expression, value] = terms.emplace_back(options[pick(options.size())]);
      const Dim bound =
          expression.substitute([&](const std::string& name) { return symbols[name[0] - 'a']; });
      ASSERT_EQ(bound.value(), value) << to_string(expression);
      ASSERT_TRUE(value >= 0 || !never_negative(expression)) << to_string(expression);
    }
  }
}

}  // namespace
}  // namespace oarlock::checks

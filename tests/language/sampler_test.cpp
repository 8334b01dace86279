#include "language/sampler.h"

#include <cmath>

#include "support/checks.h"

namespace oarlock::language {
namespace {

using checks::Floats;
using checks::refused;
using folders::SamplingDefaults;

std::int64_t choice(const SamplingDefaults& settings, Floats logits, const Ints& sequence = {}) {
  return Sampler(settings).choose(logits, sequence, {});
}

/// Draws from the logits of `chances`, and expects each token's share within five deviations.
void expect_shares(const SamplingDefaults& settings, const Floats& chances, const Floats& weights) {
  constexpr std::uint32_t kDraws = 4000;
  Floats logits;
  for (const float chance : chances) logits.push_back(std::log(chance) + 3);
  Sampler sampler(settings);
  std::vector<double> shares(logits.size());
  for (std::uint32_t i = 0; i < kDraws; ++i)
    shares[sampler.choose(logits, {}, {.seed = 1, .stream = i})] += 1.0 / kDraws;
  double total = 0;
  for (const float weight : weights) total += weight;
  for (std::size_t id = 0; id < shares.size(); ++id) {
    const double wanted = weights[id] / total;
    EXPECT_NEAR(shares[id], wanted, 5 * std::sqrt(wanted * (1 - wanted) / kDraws) + 1e-9) << id;
  }
}

TEST(Sampler, GreedyTakesTheFirstOfTheLargest) {
  EXPECT_EQ(choice({}, {-INFINITY, 2, 5, 5, 1}), 2);
  EXPECT_EQ(choice({.temperature = 1e-300}, {1, 5, 2}), 1);
}

TEST(Sampler, DrawsFollowTheTemperatureThenTopKThenTopP) {
  const Floats chances = {0.1, 0.4, 0.05, 0.25, 0.2, 0};
  expect_shares({.temperature = 1}, chances, chances);
  expect_shares({.temperature = 0.5}, chances, {0.01, 0.16, 0.0025, 0.0625, 0.04, 0});
  expect_shares({.temperature = 1, .top_k = 3}, chances, {0, 0.4, 0, 0.25, 0.2, 0});
  expect_shares({.temperature = 1, .top_k = 99}, chances, chances);
  expect_shares({.temperature = 1, .top_p = 0.7}, chances, {0, 0.4, 0, 0.25, 0.2, 0});
  expect_shares({.temperature = 1, .top_p = 1e-9}, chances, {0, 1, 0, 0, 0, 0});
  // Among the three likeliest, two have 0.65 / 0.85.
  expect_shares({.temperature = 1, .top_k = 3, .top_p = 0.7}, chances, {0, 0.4, 0, 0.25, 0, 0});
  expect_shares({.temperature = 1, .top_k = 1}, {0.4, 0.2, 0.4}, {1, 0, 1});
}

TEST(Sampler, TopPKeepsATokenAmongManyEquals) {
  for (const double top_p : {1e-300, 1e-9, 0.5})
    EXPECT_LT(choice({.temperature = 1, .top_p = top_p}, Floats(1001, 0.3F)), 501);
}

TEST(Sampler, ThePenaltyLowersEachEarlierTokenOnce) {
  const SamplingDefaults settings{.repetition_penalty = 2};
  EXPECT_EQ(choice(settings, {4, 3}, {0}), 1);
  EXPECT_EQ(choice(settings, {4, 1.5}, {0, 0, 0}), 0);
  EXPECT_EQ(choice(settings, {-2, -3}, {0}), 1);
}

TEST(Sampler, RefusesBadSettingsAndLogits) {
  EXPECT_TRUE(refused([] { choice({.temperature = -1}, {1}); }, {"temperature"}));
  EXPECT_TRUE(refused([] { choice({.top_k = -1}, {1}); }, {"top_k"}));
  EXPECT_TRUE(refused([] { choice({.top_p = NAN}, {1}); }, {"top_p"}));
  EXPECT_TRUE(refused([] { choice({.repetition_penalty = 1e-60}, {1}); }, {"repetition_penalty"}));
  for (const Floats& logits : {Floats{NAN, 1}, {1, NAN, 2}, {1, INFINITY}, {-INFINITY}})
    EXPECT_TRUE(refused([&] { choice({}, logits); }, {"not finite"}));
}

}  // namespace
}  // namespace oarlock::language

#include "fine_tune/longest_input.h"

#include <gtest/gtest.h>

#include "oarlock/nn.h"
#include "oarlock/ops.h"
#include "support/checks.h"

namespace oarlock::fine_tune {
namespace {

using Positions = std::function<Variable(const Variable& ids, const Variable& table)>;

constexpr std::int64_t kRows = 21;
constexpr std::int64_t kWanted = 50;

/// The oracle: the longest input that a run accepts.
std::int64_t longest_that_runs(const nn::AnyLayer& network) {
  const Program program;
  const ProgramGuard guard(program, Program());
  const Variable output = network(data("ids", {-1, -1}, int64));
  const Executor executor(CPUPlace(1));
  for (std::int64_t length = 1; length <= kWanted; ++length) {
    try {
      executor.run(program, {{"ids", Tensor::full({1, length}, 0, int64)}}, {output});
    } catch (const Error&) {
      return length - 1;
    }
  }
  return kWanted;
}

void expect_longest(std::int64_t expected, const Positions& positions) {
  const nn::Lambda network("Encoder", [&](const Variable& ids) {
    return cast(ids, float32) + positions(ids, arange(kRows, float32));
  });
  EXPECT_EQ(longest_input(network, {{"ids", {-1, -1}, int64}}, {}, kWanted), expected);
  EXPECT_EQ(longest_that_runs(network), expected);
}

TEST(LongestInput, FollowsFromASliceOfThePositions) {
  expect_longest(kRows, [](auto& ids, auto& table) { return slice(table, 0, 0, ids.dim(1)); });
}

TEST(LongestInput, FollowsFromPositionsThatAreCounted) {
  expect_longest(kRows - 2,
                 [](auto& ids, auto& table) { return gather(table, arange(ids.dim(1)) + 2); });
  // As in RoBERTa, whose padding has the id 1 and no position.
  expect_longest(kRows - 2, [](auto& ids, auto& table) {
    const Variable mask = cast(not_equal(ids, 1), int32);
    const Variable places = cast(cumsum(mask, 1), int64) * cast(mask, int64) + 1;
    return gather(table, where(places < 0, places + kRows, places));
  });
}

Variable distances(const Variable& ids) {
  const Variable places = arange(ids.dim(1));
  return unsqueeze(places, {1}) - unsqueeze(places, {0});
}

TEST(LongestInput, FollowsFromRelativePositionsUnlessTheyAreClipped) {
  expect_longest(
      7, [](auto& ids, auto& table) { return sum(gather(table, distances(ids) + 14), {0}); });
  expect_longest(kWanted, [](auto& ids, auto& table) {
    return sum(gather(table, clip(distances(ids), -10, 10) + 10), {0});
  });
}

TEST(LongestInput, IsNotShortenedByARangeThatOnlySeemsToGrow) {
  expect_longest(kWanted, [](auto& ids, auto& table) {
    return gather(table, remainder(arange(ids.dim(1)), kRows));
  });
  expect_longest(kWanted, [](auto& ids, auto& table) {
    const Variable places = arange(ids.dim(1));
    return gather(table, places * 2 - places - places);
  });
}

}  // namespace
}  // namespace oarlock::fine_tune

// The communicator among threads. Under mpirun the same tests span the processes too. It needs only
// src/comm and src/base, so that `./dev sanitize threads` builds little.

#include "comm/group.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <thread>

#include "oarlock/error.h"

namespace oarlock {
namespace {

using Exchange = Communicator::Exchange;
using Combine = Communicator::Combine;
using Kind = Exchange::Kind;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Several pieces, and a multiple of no replica count.
constexpr int kLong = 700'001;

class Group : public testing::TestWithParam<int> {
 protected:
  static void on_each(const std::function<void(Communicator&)>& body) {
    const auto members = comm::make_group(GetParam());
    std::vector<std::jthread> threads;
    threads.reserve(members.size());
    for (const auto& member : members) threads.emplace_back(body, std::ref(*member));
  }
};

std::vector<int> ramp(int count, int factor) {
  std::vector<int> values(count);
  for (int i = 0; i < count; ++i) values[i] = i * factor;
  return values;
}

int triangle(int n) { return n * (n + 1) / 2; }

TEST_P(Group, SumsDataOfAnyLength) {
  on_each([](Communicator& own) {
    for (const int count : {0, 1, 2, 7, kLong}) {
      std::vector<int> data = ramp(count, own.rank() + 1);
      own.run({.data = data.data(), .count = count, .dtype = int32});
      EXPECT_TRUE(data == ramp(count, triangle(own.size()))) << count;
    }
  });
}

TEST_P(Group, GivesAllTheSameBitsEachTime) {
  on_each([](Communicator& own) {
    std::vector<float> first(70'001);
    for (std::size_t i = 0; i < first.size(); ++i) {
      first[i] = std::sin(static_cast<float>(i * (own.rank() + 1))) * 1e3F;
    }
    std::vector<float> second = first;
    own.run({.data = first.data(), .count = std::ssize(first)});
    own.run({.data = second.data(), .count = std::ssize(second)});
    for (const auto& other : own.all_gather(std::as_bytes(std::span(first)))) {
      EXPECT_TRUE(std::ranges::equal(other, std::as_bytes(std::span(second))));
    }
  });
}

TEST_P(Group, CombinesInEachWay) {
  on_each([](Communicator& own) {
    const bool is_last = own.rank() == own.size() - 1;
    std::vector<double> highest = {1.0 * own.rank(), is_last ? NAN : 1.0};
    own.run({.data = highest.data(), .count = 2, .dtype = float64, .combine = Combine::max});
    EXPECT_EQ(highest[0], own.size() - 1);
    EXPECT_TRUE(std::isnan(highest[1]));
    std::int64_t lowest = -own.rank();
    own.run({.data = &lowest, .count = 1, .dtype = int64, .combine = Combine::min});
    EXPECT_EQ(lowest, 1 - own.size());
    std::vector<std::uint8_t> any = {1, 0, static_cast<std::uint8_t>(is_last)};
    own.run({.data = any.data(), .count = 3, .dtype = boolean});
    EXPECT_THAT(any, testing::ElementsAre(1, 0, 1));
  });
}

TEST_P(Group, ReducesToAndBroadcastsFromEachRoot) {
  on_each([](Communicator& own) {
    constexpr int kCount = 40'001;
    for (int root = 0; root < own.size(); ++root) {
      std::vector<int> data = ramp(kCount, own.rank() + 1);
      own.run({Kind::reduce, data.data(), kCount, int32, Combine::sum, root});
      own.run({Kind::broadcast, data.data(), kCount, int32, Combine::sum, root});
      EXPECT_TRUE(data == ramp(kCount, triangle(own.size()))) << root;
    }
  });
}

TEST_P(Group, FinishesInAnotherOrderThanItStarts) {
  on_each([](Communicator& own) {
    std::vector<std::vector<int>> buckets;
    for (const int count : {kLong, 3, 50'000, 1}) {
      buckets.push_back(ramp(count, own.rank() + 1));
      own.start({.data = buckets.back().data(), .count = count, .dtype = int32});
      own.progress();
    }
    for (const int i : {2, 0, 3, 1}) {
      own.finish(buckets[i].data());
      EXPECT_TRUE(buckets[i] == ramp(std::ssize(buckets[i]), triangle(own.size())));
    }
  });
}

TEST_P(Group, GathersPartsOfUnequalLength) {
  on_each([](Communicator& own) {
    const auto part_of = [](int rank) {
      return std::vector(std::size_t{3} * rank, static_cast<std::byte>(250 - rank));
    };
    const auto parts = own.all_gather(part_of(own.rank()));
    ASSERT_EQ(parts.size(), own.size());
    for (int rank = 0; rank < own.size(); ++rank) EXPECT_EQ(parts[rank], part_of(rank));
  });
}

TEST_P(Group, AnAbortWakesEveryoneAndFreesTheirData) {
  if (comm::process_count() > 1) GTEST_SKIP() << "it would end the job";
  on_each([](Communicator& own) {
    const auto go_on = [&] {
      std::vector<int> first(kLong);
      int second = 0;
      own.start({.data = first.data(), .count = kLong, .dtype = int32});
      if (own.rank() == own.size() - 1) own.abort("out of coffee");
      own.run({.data = &second, .count = 1, .dtype = int32});
    };
    EXPECT_THAT(go_on, ThrowsMessage<Error>(HasSubstr("out of coffee")));
  });
}

TEST_P(Group, RefusesReplicasThatAreOutOfStep) {
  if (comm::process_count() > 1 || GetParam() == 1) return;
  on_each([](Communicator& own) {
    std::vector<float> data(own.rank() + 1);
    EXPECT_THAT([&] { own.run({.data = data.data(), .count = std::ssize(data)}); },
                ThrowsMessage<Error>(HasSubstr("out of step")));
  });
}

INSTANTIATE_TEST_SUITE_P(Replicas, Group, testing::Values(1, 2, 3, 4));

}  // namespace
}  // namespace oarlock

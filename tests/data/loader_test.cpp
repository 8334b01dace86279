#include <algorithm>
#include <atomic>
#include <set>

#include "oarlock/error.h"
#include "oarlock/io.h"
#include "support/checks.h"

namespace oarlock::io_test {
namespace {

using checks::refused;

/// A sample is its index and a random draw.
class Noisy : public io::SampleDataset {
 public:
  std::int64_t size() const override { return 23; }
  io::Fields sample(std::int64_t index) const override {
    ++reads;
    if (index == broken) throw Error("this sample is broken");
    return {Tensor({}, Ints{index}),
            Tensor::full({index == wide ? 2 : 1}, io::random_uniform(), float64)};
  }

  std::int64_t broken = -1;
  std::int64_t wide = -1;
  mutable std::atomic<int> reads = 0;
};

using Draws = std::vector<std::pair<double, double>>;

Draws drain(io::Batches batches) {
  Draws draws;
  for (const io::Fields& batch : batches) {
    for (int i = 0; i < batch[0].size(); ++i) draws.emplace_back(batch[0].at(i), batch[1].at(i));
  }
  return draws;
}

TEST(DataLoader, GivesTheSameBitsWithAnyWorkersFromAnyBatch) {
  const auto data = std::make_shared<Noisy>();
  const Draws whole = drain(io::DataLoader(data, {4, true, false, 7}).epoch(3));
  ASSERT_EQ(whole.size(), 23);
  for (const int workers : {0, 1, 3, 16}) {
    const io::DataLoader loader(data, {4, true, false, 7, workers});
    EXPECT_EQ(loader.size(), 6);
    EXPECT_EQ(drain(loader.epoch(3)), whole);
    data->reads = 0;
    EXPECT_EQ(drain(loader.epoch(3, 2)), Draws(whole.begin() + 8, whole.end()));
    EXPECT_EQ(data->reads, 15);
    EXPECT_TRUE(drain(loader.epoch(3, 6)).empty());
  }
}

TEST(DataLoader, DrawsDependOnSeedEpochAndSampleAlone) {
  const auto data = std::make_shared<Noisy>();
  Draws shuffled = drain(io::DataLoader(data, {5, true, false, 7}).epoch(3));
  std::ranges::sort(shuffled);
  EXPECT_EQ(shuffled, drain(io::DataLoader(data, {.seed = 7}).epoch(3)));

  std::set<double> distinct;
  for (const int value : {7, 8}) {
    seed(value);
    for (const int epoch : {0, 1}) {
      for (const auto& draw : drain(io::DataLoader(data).epoch(epoch)))
        distinct.insert(draw.second);
    }
  }
  EXPECT_EQ(distinct.size(), 4 * 23);
}

TEST(DataLoader, ThrowsAWorkersErrorInItsPlace) {
  const auto data = std::make_shared<Noisy>();
  data->broken = 5;
  data->wide = 9;
  io::Batches batches = io::DataLoader(data, {.batch_size = 4, .num_workers = 3}).epoch(0);
  EXPECT_EQ(batches.next()->at(0).to_vector<std::int64_t>(), (Ints{0, 1, 2, 3}));
  EXPECT_TRUE(refused([&] { batches.next(); }, {"this sample is broken"}));
  EXPECT_TRUE(refused([&] { batches.next(); }, {"field 1 is float64[2] in sample 9"}));
}

TEST(DataLoader, ReadsOnlySoFarAheadAndStopsEarly) {
  const auto data = std::make_shared<Noisy>();
  io::DataLoader(data, {.num_workers = 2, .prefetch_factor = 2}).epoch(0).next();
  EXPECT_LE(data->reads, 5);
}

TEST(DataLoader, RefusesWrongOptions) {
  const auto data = std::make_shared<Noisy>();
  EXPECT_EQ(io::DataLoader(data, {.batch_size = 4, .drop_last = true}).size(), 5);
  EXPECT_TRUE(refused([&] { io::DataLoader(data, {.batch_size = 0}); }, {"batch size"}));
  EXPECT_TRUE(refused([&] { io::DataLoader(data, {.num_workers = -1}); }, {"num_workers"}));
  EXPECT_TRUE(refused([&] { io::DataLoader(data).epoch(0, 24); }, {"batch 24 of an epoch of 23"}));
}

}  // namespace
}  // namespace oarlock::io_test

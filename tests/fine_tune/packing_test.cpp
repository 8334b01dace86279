#include "fine_tune/language/packing.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

#include "fine_tune/language/next_tokens.h"

namespace oarlock::fine_tune {
namespace {

/// A label after the ids that its token sees, in their order.
using Prediction = Ints;

std::multiset<Prediction> predictions_of(const std::vector<LabelledTokens>& samples) {
  std::multiset<Prediction> all;
  for (const LabelledTokens& sample : samples) {
    for (std::int64_t i = 0; i < std::ssize(sample.ids); ++i) {
      if (sample.labels[i] == kNoLabel) continue;
      Prediction seen(sample.ids.begin(), sample.ids.begin() + i + 1);
      seen.push_back(sample.labels[i]);
      all.insert(seen);
    }
  }
  return all;
}

void add_predictions(const PackedRow& row, std::multiset<Prediction>& all) {
  for (std::size_t i = 0; i < row.labels.size(); ++i) {
    if (row.labels[i] == kNoLabel) continue;
    Prediction seen;
    for (std::int64_t key = 0; key <= row.labelled[i]; ++key) {
      if (row.labelled[i] >= row.key_ends[key]) continue;
      EXPECT_EQ(row.positions[key], std::ssize(seen));
      seen.push_back(row.ids[key]);
    }
    seen.push_back(row.labels[i]);
    all.insert(seen);
  }
}

TEST(Packing, EachLabelSeesItsOwnSampleAndNoOther) {
  std::mt19937 engine(1);
  for (std::int64_t trial = 0; trial < 300; ++trial) {
    const Ints shape = {1 + trial % 7, 1 + trial % 6};
    const Tensor ids(shape, int64);
    const Tensor labels(shape, int64);
    // With two ids, samples often begin alike, repeat, or lie inside each other.
    for (std::int64_t& id : ids.span<std::int64_t>()) id = std::int64_t(engine() % 2);
    for (std::int64_t& id : labels.span<std::int64_t>())
      id = engine() % 2 == 0 ? kNoLabel : std::int64_t(engine() % 9);
    const std::vector<LabelledTokens> samples = labelled_rows(ids, labels);
    const std::int64_t most_rows = 1 + trial % 4;
    std::vector<PackedRow> rows = pack_rows(samples, most_rows, trial % 5 != 0);
    ASSERT_FALSE(rows.empty());
    EXPECT_LE(std::ssize(rows), most_rows);
    std::multiset<Prediction> packed;
    for (PackedRow& row : rows) {
      row.pad(48, 48);
      EXPECT_TRUE(std::ranges::is_sorted(row.labelled));
      add_predictions(row, packed);
    }
    EXPECT_EQ(packed, predictions_of(samples));
  }
}

TEST(Packing, ComputesEachPrefixOnceAndNothingAfterTheLastLabel) {
  const std::int64_t no = kNoLabel;
  const Tensor ids({3, 4}, Ints{1, 2, 3, 0, 1, 5, 6, 7, 1, 2, 4, 9});
  const Tensor labels({3, 4}, Ints{no, no, 8, no, no, no, no, 8, no, 4, 8, no});
  const PackedRow shared = pack_rows(labelled_rows(ids, labels), 1, true).front();
  EXPECT_EQ(shared.ids, (Ints{1, 2, 3, 4, 5, 6, 7}));
  EXPECT_EQ(shared.key_ends, (Ints{7, 4, 3, 4, 7, 7, 7}));
  EXPECT_EQ(pack_rows(labelled_rows(ids, labels), 1, false).front().ids.size(), 10);
}

TEST(Packing, RowsAreEven) {
  const Tensor ids = Tensor::full({9, 5}, 1, int64);
  for (const PackedRow& row : pack_rows(labelled_rows(ids, ids), 3, false))
    EXPECT_EQ(row.ids.size(), 15);
}

TEST(Packing, SizesFallIntoFewBuckets) {
  std::set<std::int64_t> lengths;
  for (std::int64_t size = 0; size <= 100'000; ++size) {
    const PackedSizes bucket = bucket_of({size, size / 3});
    ASSERT_GE(bucket.length, std::max<std::int64_t>(size, 1));
    ASSERT_LE(bucket.length, size + std::max<std::int64_t>(size / 8, 8));
    ASSERT_GE(bucket.labels, std::max<std::int64_t>(size / 3, 1));
    lengths.insert(bucket.length);
  }
  EXPECT_LT(lengths.size(), 100);
  // Equal samples have more labels than tokens.
  EXPECT_GE(bucket_of({10, 80}).labels, 80);
}

}  // namespace
}  // namespace oarlock::fine_tune

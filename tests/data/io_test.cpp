#include <zlib.h>

#include <algorithm>

#include "data/batching.h"
#include "data/files.h"
#include "data/idx.h"
#include "nn/harness.h"

namespace oarlock::io_test {
namespace {

using namespace nn_test;

std::string gzipped(const std::string& bytes) {
  const Folder folder;
  gzFile file = gzopen(folder.file("packed").c_str(), "wb");
  gzwrite(file, bytes.data(), bytes.size());
  gzclose(file);
  return folder.read("packed");
}

Tensor parse(const std::string& bytes) { return io::read_idx(Folder().write("file", bytes)); }

TEST(Idx, ReadsEachTypePlainOrPacked) {
  const std::string bytes = idx({1, 3}, {1, 2, '\xff'});
  expect_near(parse(bytes), {1, 2, 255});
  EXPECT_EQ(parse(gzipped(bytes)).shape(), (Ints{1, 3}));
  expect_near(parse(idx({1}, {'\xff'}, 0x09)), {-1});
  expect_near(parse(idx({1}, {'\xfe', 1}, 0x0B)), {-511});
  expect_near(parse(idx({1}, {0, 1, 0, 2}, 0x0C)), {65538});
  expect_near(parse(idx({1}, {0x3f, '\xc0', 0, 0}, 0x0D)), {1.5});
  expect_near(parse(idx({1}, {'\xc0', 4, 0, 0, 0, 0, 0, 0}, 0x0E)), {-2.5});
}

TEST(Idx, NamesWhatIsWrongWithAFile) {
  const std::string good = idx({4}, "abcd");
  const std::string packed = gzipped(good);
  std::string wrong_checksum = packed;
  wrong_checksum[packed.size() - 6] ^= 1;
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "not an IDX file"},
      {"<html>", "not an IDX file"},
      {good.substr(0, 6), "within its header"},
      {good.substr(0, 10), "needs 4 bytes, but it holds 2"},
      {good + "e", "holds more"},
      {packed.substr(0, packed.size() - 3), "truncated"},
      {wrong_checksum, "damaged"},
      {idx({4000000000, 1000, 1000}, "abcd"), "but it holds 4"},
      {idx({4000000000, 4000000000, 4000000000}, ""), "no file can hold"}};
  for (const auto& test : cases) expect_refusal([&] { parse(test.first); }, test.second);
  expect_refusal([] { io::read_idx(Folder().file("absent")); }, "cannot open");
  expect_refusal([] { io::read_idx(Folder().path()); }, "cannot read");
}

TEST(Idx, FindsTheSplitsOfAFolder) {
  const Folder folder;
  const std::string images = idx({2, 1, 2}, {0, 51, 102, '\xff'});
  folder.write("train-images.idx3-ubyte", images);
  folder.write("train-images-idx3-ubyte.gz", gzipped(images));
  folder.write("train-images-idx3-ubyte.gz.md5", "not data");
  folder.write("._train-labels-idx1-ubyte", "not data");
  expect_refusal([&] { io::read_idx_folder(folder.path(), io::Split::train); },
                 "train-labels-idx1");
  folder.write("train-labels-idx1-ubyte", idx({2}, {4, 1}));

  const auto train = io::read_idx_folder(folder.path(), io::Split::train, {{0.2}, {0.5}});
  EXPECT_EQ(train.classes(), 5);
  const std::vector<Tensor> batch = train.batch({1, 0});
  EXPECT_EQ(batch[0].shape(), (Ints{2, 1, 1, 2}));
  expect_near(batch[0], {0.4, 1.6, -0.4, 0});
  EXPECT_EQ(batch[1].to_vector<std::int64_t>(), (Ints{1, 4}));
  expect_refusal([&] { train.batch({2}); }, "sample 2 is outside");

  EXPECT_FALSE(io::has_idx_split(folder.path(), io::Split::test));
  folder.write("emnist-test-images-idx3-ubyte", images);
  folder.write("emnist-test-labels-idx1-ubyte", idx({3}, {0, 0, 0}));
  expect_refusal([&] { io::read_idx_folder(folder.path(), io::Split::test); },
                 "2 images but 3 labels");
  folder.write("t10k-images-idx3-ubyte", images);
  expect_refusal([&] { io::read_idx_folder(folder.path(), io::Split::test); }, "cannot choose");
}

TEST(ByteText, PairsEachByteWithTheNext) {
  const Folder folder;
  const std::string path = folder.write("text", {1, 2, 3, 4, '\xf0', 6});
  const io::ByteText text(path, 2);
  EXPECT_EQ(text.size(), 2);
  expect_near(text.batch({1, 0})[0], {3, 4, 1, 2});
  expect_near(text.batch({1, 0})[1], {4, 240, 2, 3});
  EXPECT_EQ(io::ByteText(path, 256).length(), 5);
  expect_refusal([&] { io::ByteText(folder.write("empty", ""), 2); }, "too short");
}

TEST(Batches, CoverEachSampleOnceInASeededOrder) {
  EXPECT_EQ(io::epoch_batches(5, {2}), (std::vector<Ints>{{0, 1}, {2, 3}, {4}}));
  EXPECT_EQ(io::epoch_batches(5, {.batch_size = 2, .drop_last = true}).size(), 2);
  const auto order = [](std::uint64_t seed, std::int64_t epoch) {
    return io::epoch_batches(50, {.batch_size = 50, .shuffle = true, .seed = seed}, epoch).at(0);
  };
  EXPECT_TRUE(std::ranges::is_permutation(order(1, 0), io::epoch_batches(50, {50}).at(0)));
  EXPECT_EQ(order(1, 0), order(1, 0));
  EXPECT_NE(order(1, 0), order(1, 1));
  EXPECT_NE(order(1, 0), order(2, 0));

  std::map<Ints, int> counts;
  for (int epoch = 0; epoch < 6000; ++epoch) ++counts[io::permutation(3, 0, epoch)];
  EXPECT_EQ(counts.size(), 6);
  for (const auto& entry : counts) EXPECT_NEAR(entry.second, 1000, 120);
}

}  // namespace
}  // namespace oarlock::io_test

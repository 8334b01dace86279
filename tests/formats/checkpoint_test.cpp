#include <sys/resource.h>

#include <csignal>
#include <limits>
#include <thread>

#include "data/files.h"
#include "oarlock/oarlock.h"
#include "support/checks.h"

namespace oarlock::checks {
namespace {

std::string file_bytes(const std::string& header, const std::string& data) {
  std::string length(8, '\0');
  for (unsigned i = 0; i < 4; ++i) length[i] = static_cast<char>(header.size() >> (8 * i));
  return length + header + data;
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" +
         offsets + "}";
}

void expect_same(const StateDict& actual, const StateDict& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [name, value] : expected) EXPECT_TRUE(same_bits(actual.at(name), value)) << name;
}

class CheckpointFile : public ::testing::Test {
 protected:
  std::int64_t files() const {
    return std::distance(std::filesystem::directory_iterator(folder.path()), {});
  }

  io_test::Folder folder;
  std::string path = folder.file("a.safetensors");
  StateDict small = {{"w", random_tensor({2, 3}, 1)}, {"step", Tensor({}, Ints{7})}};
};

TEST_F(CheckpointFile, KeepsEveryDtypeAndItsMetadata) {
  StateDict values = {{"empty", Tensor({0, 3})}, {"größe \"x\"", Tensor::full({}, 2)}};
  for (const DType dtype : {float32, float64, float16, bfloat16, int64, int32, uint8, boolean}) {
    values[std::string(to_string(dtype))] = Tensor({3}, Floats{1, 0, 1}).converted(dtype);
  }
  const Metadata metadata = {{"epoch", "3"}};
  save(values, folder.file("new/folder/a"), metadata);
  const Checkpoint read = read_checkpoint(folder.file("new/folder/a"));
  expect_same(read.tensors, values);
  EXPECT_EQ(read.metadata, metadata);
  read.tensors.at("float32").span<float>()[0] = 5;
  expect_same(load(folder.file("new/folder/a")), values);
}

TEST_F(CheckpointFile, NoticesEveryChangedByteAndEveryCut) {
  save(small, path, {{"epoch", "3"}});
  const std::string whole = folder.read("a.safetensors");
  for (std::size_t i = 0; i < whole.size(); ++i) {
    std::string changed = whole;
    changed[i] = static_cast<char>(changed[i] + 1);
    EXPECT_TRUE(refused([&] { read_checkpoint(folder.write("bad", changed)); }, {"/bad'"})) << i;
    EXPECT_TRUE(refused([&] { read_checkpoint(folder.write("cut", whole.substr(0, i))); },
                        {"/cut'", "cut short"}))
        << i;
  }
  std::string changed = whole;
  changed.back() = '\1';
  EXPECT_TRUE(refused([&] { load(folder.write("bad", changed)); }, {"damaged", "'w'"}));
}

TEST_F(CheckpointFile, RefusesAHeaderThatLies) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {entry("w", "F32", "[3]", "[0,8]"), "takes 12 bytes"},
      {entry("w", "F32", "[4611686018427387906]", "[0,8]"), "'w'"},
      {entry("w", "F32", "[-2]", "[0,8]"), "not a size"},
      {entry("w", "F32", "[2]", "[18446744073709551608,0]"), "not a size"},
      {entry("w", "F32", "[1]", "[4,8]"), "starts at 4"},
      {entry("w", "F32", "[1]", "[0,4]"), "4 bytes after"},
      {entry("v", "F32", "[2]", "[0,8]") + "," + entry("w", "F32", "[1]", "[4,8]"), "starts at 4"},
      {entry("w", "F7", "[8]", "[0,8]"), "F7"},
      {entry("w", "F4", "[15]", "[0,8]"), "whole bytes"},
      {R"("w":3)", "has no data_offsets"},
      {R"("__metadata__":{"a":1})", "not text"},
      {R"("__metadata__":{"oarlock.version":"2"},)" + entry("w", "F32", "[2]", "[0,8]"),
       "format version 2"}};
  for (const auto& [entries, problem] : cases) {
    folder.write("a.safetensors", file_bytes("{" + entries + "}", "12345678"));
    EXPECT_TRUE(refused([&] { read_checkpoint(path); }, {path, problem}));
  }
  EXPECT_TRUE(
      refused([&] { load(folder.write("huge", std::string(8, '\xff') + "{}")); }, {"limit"}));
  EXPECT_TRUE(refused([&] { load(folder.write("pt", "PK\x03\x04 and so on")); }, {"torch.save"}));
  EXPECT_TRUE(refused([&] { load(folder.file("absent")); }, {"absent", "No such file"}));
  EXPECT_TRUE(refused([&] { load(folder.write("lfs", "version https://git-lfs")); }, {"Git LFS"}));
}

TEST_F(CheckpointFile, ReadsAHeaderBetweenWhitespace) {
  const std::string header = "\n\t {" + entry("none", "F32", "[0,2]", "[0,0]") + ",\r\n" +
                             entry("w", "U8", "[]", "[0,1]") + "}\r\n ";
  expect_same(read_checkpoint(folder.write("a", file_bytes(header, "\7"))).tensors,
              {{"none", Tensor({0, 2})}, {"w", Tensor::full({}, 7, uint8)}});
}

TEST_F(CheckpointFile, WidensTheDtypesThatOarlockLacks) {
  using Bytes = std::vector<std::uint8_t>;
  using Int32s = std::vector<std::int32_t>;
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  constexpr float kInf = std::numeric_limits<float>::infinity();
  const auto expect = [&](const char* dtype, int count, const Bytes& bytes, const Tensor& wanted) {
    // The byte in front puts the tensor off its alignment.
    const std::string header = "{" + entry("a", "U8", "[1]", "[0,1]") + "," +
                               entry("w", dtype, "[" + std::to_string(count) + "]",
                                     "[1," + std::to_string(1 + bytes.size()) + "]") +
                               "}";
    const std::string data = "a" + std::string(bytes.begin(), bytes.end());
    const Checkpoint read = read_checkpoint(folder.write(dtype, file_bytes(header, data)));
    EXPECT_TRUE(same_bits(read.tensors.at("w"), wanted)) << dtype;
  };
  expect("BOOL", 3, {0, 1, 255}, Tensor({3}, std::vector{false, true, true}));
  expect("I8", 2, {0x80, 0x7F}, Tensor({2}, Int32s{-128, 127}));
  expect("I16", 1, {1, 0x80}, Tensor({1}, Int32s{-32767}));
  expect("U16", 1, {1, 0x80}, Tensor({1}, Int32s{32769}));
  expect("U32", 1, {1, 0, 0, 0x80}, Tensor({1}, Ints{2147483649}));
  expect("U64", 1, {1, 0, 0, 0, 0, 0, 0, 0x40}, Tensor({1}, Ints{4611686018427387905}));
  expect("U64", 1, Bytes(8, 0xFF), Tensor({8}, Bytes(8, 0xFF)));
  expect("C64", 1, {0, 0, 0x80, 0x3F, 0, 0, 0, 0xC0}, Tensor({1, 2}, Floats{1, -2}));
  // The least, a negative and the largest number of each, and its special codes.
  expect("F8_E4M3", 4, {1, 0xB9, 0x7E, 0xFF}, Tensor({4}, Floats{0x1p-9, -1.125, 448, kNan}));
  expect("F8_E4M3FNUZ", 4, {1, 0xC1, 0x7F, 0x80}, Tensor({4}, Floats{0x1p-10, -1.125, 240, kNan}));
  expect("F8_E5M2", 4, {1, 0xBD, 0x7B, 0x7C}, Tensor({4}, Floats{0x1p-16, -1.25, 57344, kInf}));
  expect("F8_E5M2FNUZ", 4, {1, 0xC1, 0x7F, 0x80}, Tensor({4}, Floats{0x1p-17, -1.25, 57344, kNan}));
  expect("F8_E8M0", 4, {0, 127, 0xFE, 0xFF}, Tensor({4}, Floats{0x1p-127, 1, 0x1p127, kNan}));
  expect("F4", 4, {0xB1, 0x07}, Tensor({4}, Floats{0.5, -1.5, 6, 0}));
  expect("F6_E2M3", 4, {1, 2, 3}, Tensor({3}, Bytes{1, 2, 3}));
}

TEST_F(CheckpointFile, ReadsShardsByTheirIndexOrTheirFolder) {
  const auto refuses = [&](const std::string& cause) {
    return refused([&] { load(folder.path()); }, {cause});
  };
  const auto write_index = [&](const std::string& shard) {
    return folder.write("model.safetensors.index.json",
                        R"({"weight_map": {"w": "a.safetensors", "step": ")" + shard + "\"}}");
  };
  EXPECT_TRUE(refuses("no safetensors file"));
  save({{"w", small.at("w")}}, path, {{"format", "pt"}});
  EXPECT_EQ(load(folder.path()).size(), 1U);
  save({{"step", small.at("step")}}, folder.file("b.safetensors"));
  EXPECT_TRUE(refuses("'a.safetensors', 'b.safetensors'"));

  expect_same(load(write_index("b.safetensors")), small);
  expect_same(load(folder.path()), small);
  EXPECT_EQ(read_checkpoint(folder.path()).metadata, (Metadata{{"format", "pt"}}));
  for (const auto& [shard, cause] : {std::pair{"c.safetensors", "No such file"},
                                     {"a.safetensors", "lacks 'step'"},
                                     {"../b.safetensors", "outside"},
                                     {"\"", "valid JSON"}}) {
    write_index(shard);
    EXPECT_TRUE(refuses(cause));
  }
  EXPECT_TRUE(refused([&] { load(folder.write("config.json", "{}")); }, {"no weight_map"}));
  save(small, folder.file("named.json"));
  expect_same(load(folder.file("named.json")), small);
}

TEST_F(CheckpointFile, AFailedWriteLeavesTheLastFileAndNothingElse) {
  folder.write(".a.safetensors.partial", std::string(5000, 'x'));
  save(small, path);
  EXPECT_EQ(files(), 1);

  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit tight{2000, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const auto result = refused([&] { save({{"w", Tensor({1000})}}, path); }, {path, "too large"});
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(result);
  EXPECT_TRUE(refused([&] { save({{"\xff", Tensor({1})}}, path); }, {"UTF-8"}));
  EXPECT_TRUE(refused([&] { save(small, path, {{"oarlock.version", "9"}}); }, {"format"}));
  expect_same(load(path), small);
  EXPECT_EQ(files(), 1);
}

TEST_F(CheckpointFile, WritersOfOnePathTakeTurns) {
  const auto write = [&](std::int64_t size) {
    for (int i = 0; i < 5; ++i) {
      save({{"w", Tensor({size})}}, path);
      EXPECT_EQ(load(path).size(), 1U);
    }
  };
  std::thread other(write, 50000);
  write(10);
  other.join();
  EXPECT_EQ(files(), 1);
}

TEST_F(CheckpointFile, AnUntaggedFileNeedsALayoutAndMayBeUnaligned) {
  // 1, 2, 3 and 4 in float16.
  const std::string data("\x00\x3c\x00\x40\x00\x42\x00\x44", 8);
  std::string header = "{" + entry("weight", "F16", "[2,2]", "[0,8]") + "}";
  header.resize(101, ' ');
  folder.write("a.safetensors", file_bytes(header, data));
  const nn::Linear layer(2, 2, {.bias = false});
  EXPECT_TRUE(refused([&] { load_weights(layer, path); }, {path, "needs a layout"}));
  EXPECT_TRUE(refused([&] { load(path); }, {"needs a layout"}));
  EXPECT_TRUE(refused([&] { load(path, WeightLayout::torch); }, {"load_weights"}));
  load_weights(layer, path, {.layout = WeightLayout::torch});
  EXPECT_EQ(layer.weight().value().to_vector<float>(), (Floats{1, 3, 2, 4}));
  load_weights(layer, path, {.layout = WeightLayout::oarlock});
  EXPECT_EQ(layer.weight().value().to_vector<float>(), (Floats{1, 2, 3, 4}));
}

TEST(LoadWeights, TheTorchLayoutTransposesLinearWeightsOnly) {
  const LazyGuard lazy;
  const nn::Linear linear(3, 19, {.bias = false});
  const nn::Sequential layers = {nn::Embedding(3, 3), nn::Sequential({linear}),
                                 nn::Conv2D(2, 2, 1, {.bias = false})};
  const Checkpoint file{{{"m.0.weight", random_tensor({3, 3}, 1)},
                         {"m.1.0.weight", random_tensor({19, 3}, 2, float64)},
                         {"m.2.weight", random_tensor({2, 2, 1, 1}, 3)},
                         {"extra", Tensor({1})}}};
  const auto rename = [](const std::string& key) { return key == "extra" ? "" : key.substr(2); };
  load_weights(layers, file, {.layout = WeightLayout::torch, .rename = rename});
  const StateDict values = layers.state_dict();
  EXPECT_TRUE(same_bits(values.at("0.weight"), file.tensors.at("m.0.weight")));
  EXPECT_TRUE(same_bits(values.at("2.weight"), file.tensors.at("m.2.weight")));
  for (int i = 0; i < 3 * 19; ++i) {
    EXPECT_EQ(values.at("1.0.weight").at(i),
              static_cast<float>(file.tensors.at("m.1.0.weight").at(i % 19 * 3 + i / 19)));
  }
  EXPECT_TRUE(refused(
      [&] {
        load_weights(layers, file,
                     {.layout = WeightLayout::torch, .rename = [](auto&) { return "x"; }});
      },
      {"into 'x'"}));
}

TEST_F(CheckpointFile, AMismatchChangesNothingUnlessItIsSkipped) {
  const nn::Sequential source = {nn::Linear(2, 3), nn::Linear(3, 4)};
  const nn::Sequential target = {nn::Linear(2, 3), nn::Linear(3, 5)};
  save(source.state_dict(), path);
  const StateDict before = target.state_dict();
  EXPECT_TRUE(refused([&] { load_weights(target, path); }, {path, "1.weight", "[3, 4]"}));
  EXPECT_TRUE(
      refused([&] { load_weights(source, path, {.layout = WeightLayout::torch}); }, {"tag"}));
  expect_same(target.state_dict(), before);
  const UnmatchedKeys keys = load_weights(target, path, {.skip_mismatch = true});
  EXPECT_EQ(keys.missing, (std::vector<std::string>{"1.weight", "1.bias"}));
  expect_same(target[0]->state_dict(), source[0]->state_dict());
  EXPECT_TRUE(same_bits(target.state_dict().at("1.weight"), before.at("1.weight")));
}

TEST_F(CheckpointFile, ATiedWeightNeedsOnlyOneOfItsNames) {
  const nn::Linear shared(2, 3, {.bias = false});
  save({{"1.weight", small["w"]}}, path);
  load_weights(nn::Sequential({shared, shared}), path);
  EXPECT_TRUE(same_bits(shared.weight().value(), small["w"]));
}

TEST_F(CheckpointFile, LoadingKeepsWhatWasWrittenToTheMapping) {
  const nn::Linear layer(64, 256);
  const StateDict saved = layer.state_dict();
  save(saved, path);
  const Checkpoint mapped = read_checkpoint(path);
  const Tensor expected = saved.at("weight").clone();
  for (const Tensor& tensor : {mapped.tensors.at("weight"), expected})
    tensor.span<float>()[5000] = 7;
  load_weights(layer, mapped);
  EXPECT_TRUE(same_bits(layer.state_dict().at("weight"), expected));
  EXPECT_TRUE(same_bits(mapped.tensors.at("weight"), expected));
}

}  // namespace
}  // namespace oarlock::checks

// The fuzz targets for a moment each, on fixed random numbers.

#include <set>

#include "data/files.h"
#include "fuzz/onnx_seeds.h"
#include "fuzz/target.h"
#include "oarlock/io/data.h"
#include "oarlock/nn.h"
#include "oarlock/onnx/export.h"
#include "support/checks.h"

namespace oarlock::fuzz {
namespace {

using checks::refused;

class Reader : public testing::TestWithParam<const Target*> {
 protected:
  const Target& target = *GetParam();
  const Files seeds = target.seeds();
};

TEST_P(Reader, ReadsItsSeeds) {
  for (const std::string& seed : seeds) {
    EXPECT_NO_THROW(target.read(write_scratch(target.file_name, seed)))
        << testing::PrintToString(seed);
  }
}

TEST_P(Reader, ReadsOrRefusesEachMutation) {
  constexpr int kMutations = 400;
  Mutator mutator(1, seeds);
  int accepted = 0;
  std::string file;
  for (int i = 0; i < kMutations; ++i) {
    file = target.mutate(i % 2 == 0 ? mutator.seed() : file, mutator);
    ASSERT_NO_THROW(accepted += accepts(target, file) ? 1 : 0) << testing::PrintToString(file);
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, kMutations);
}

TEST_P(Reader, RefusesAFileThatIsCutShortAndNamesIt) {
  // The start of a table, a template or a program may be a whole one.
  const std::set open_ended = {&kChat, &kConll, &kCsv, &kIr, &kJsonLines, &kTemplate};
  const bool shows_its_end = !open_ended.contains(&target);
  for (const std::string& seed : {seeds.front(), seeds[1], seeds.back()}) {
    for (std::size_t length = 0; length < seed.size(); length += shows_its_end ? 1 : 3) {
      const bool accepted = accepts(target, seed.substr(0, length));
      ASSERT_FALSE(accepted && shows_its_end) << length << " of " << testing::PrintToString(seed);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Fuzz, Reader, testing::ValuesIn(all_targets()),
                         [](const auto& row) { return row.param->name; });

TEST(Fuzz, TheOnnxSeedsHaveEveryOpAndRun) {
  auto unseen = onnx::supported_ops();
  for (const std::string& seed : onnx_seeds()) {
    const onnx::Network network = onnx::load(write_scratch(kOnnx.file_name, seed));
    for (const std::string& value : network.value_names())
      unseen.erase(network.source_of(value).op);
    unseen.erase(last_op_of(seed));
    EXPECT_NO_THROW(plan_and_run(network)) << testing::PrintToString(seed);
  }
  EXPECT_EQ(unseen, decltype(unseen)());
}

TEST(Fuzz, AnExportedModelThatIsCutShortDoesNotJustLoseItsMetadata) {
  const std::string path = scratch_path("whole.onnx");
  onnx::export_network(nn::Linear(2, 1), path, {{"x", {-1, 2}}}, {.metadata = {{"key", "value"}}});
  const std::string whole = bytes_of(path);
  EXPECT_EQ(onnx::load(path).metadata().at("key"), "value");
  for (std::size_t length = 0; length < whole.size(); ++length) {
    ASSERT_FALSE(accepts(kOnnx, whole.substr(0, length))) << length;
  }
}

testing::AssertionResult refuses(const Target& target, const std::string& bytes,
                                 const std::string& cause) {
  const std::string path = write_scratch(target.file_name, bytes);
  return refused([&] { target.read(path); }, {path, cause});
}

TEST(Fuzz, ArithmeticOnAFilesNumbersDoesNotOverflow) {
  const std::string most = "9223372036854775807";
  const std::string least = "-9223372036854775808";
  for (const auto& [line, cause] : std::vector<std::pair<std::string, std::string>>{
           {"Upsample x[4000000000000] (8000000.0) opset=9", "cannot give an axis the size"},
           {"Resize x[1,9] _ _ (" + most + ",1) keep_aspect_ratio_policy=not_smaller", "the size"},
           {"LRN x[1,2,2] size=" + least, "at least 1"},
           {"GatherND x[2,2] n[2,1] batch_dims=" + most, "do not fit"}}) {
    EXPECT_TRUE(refuses(kOnnx, onnx_of_line(line), cause));
  }
}

TEST(Fuzz, AnEmptyArrayCannotClaimAnyWidth) {
  const std::string rows = write_scratch("rows.npy", npy("<f4", "1000000000000, 0", 0));
  EXPECT_TRUE(refused([&] { io::open_data(rows, {.labels = io::Labels::none}); }, {"no samples"}));
  EXPECT_EQ(io::LabelledImages(Tensor({0, 1LL << 40, 1, 1}), Tensor({0}, int64)).size(), 0);
}

TEST(Fuzz, AValueOfAForeignTypeIsRefusedWhereverItIsRead) {
  const std::string model = onnx_of_text(R"(opset_import { version: 18 } graph {
    output { name: "y" }
    initializer { name: "c" data_type: 9 int32_data: 1 }
    node { op_type: "If" input: "c" output: "y" attribute { name: "then_branch" g {
      output { name: "q" } initializer { name: "q" data_type: 3 int32_data: 1 } } } } })");
  EXPECT_TRUE(refuses(kOnnx, model, "a value that is int8, in 'q'"));
}

TEST(Fuzz, ProgramTextDoesNotEndEarly) {
  using namespace std::string_literals;
  const std::string input = "%x = input() : float32[2]\n";
  EXPECT_TRUE(refuses(kIr, input + "\0%y = exp(%x)"s, "line 2"));
  EXPECT_TRUE(refuses(kIr, input + "%y = fused_loop(%x) begin\n%y = exp(%x)\n", "stops inside"));
}

TEST(Fuzz, AFusedNodeDoesNotDefineAnEarlierValue) {
  const std::string text =
      "%x = input() : float32[2]\n%x = fused_loop(%x) begin\n%y = exp(%x)\nend";
  EXPECT_TRUE(refuses(kIr, text, "must define its results"));
}

TEST(Fuzz, ATemplateHasEachTextOnce) {
  const std::string text = R"({"Sequence":{"id":"A","type_id":0}})";
  const std::string parts =
      R"("post_processor":{"type":"TemplateProcessing","pair":[],"single":[)" + text + "," + text +
      "]},";
  EXPECT_TRUE(refuses(kTokenizer, tokenizer_with(parts), "twice"));
}

}  // namespace
}  // namespace oarlock::fuzz

#include <gmock/gmock.h>

#include "folders/sample_folder.h"
#include "support/checks.h"

namespace oarlock::folders {
namespace {

namespace fs = std::filesystem;
using checks::refused;
using checks::same_bits;
using folder_samples::output_of;
using folder_samples::SampleFolder;
using testing::ElementsAre;

testing::AssertionResult is_refused(const std::string& folder, const std::string& cause) {
  return refused([&] { ModelFolder(folder).load(); }, {folder, cause});
}

Names entries_of(const std::string& folder) {
  Names names;
  for (const auto& entry : fs::directory_iterator(folder)) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

TEST(ModelFolder, ReadsShardsOfHalvesFromTheHubsCache) {
  SampleFolder whole("bert");
  StateDict rounded;
  std::map<std::string, StateDict> shards;
  Json index;
  for (const auto& [name, tensor] : whole.tensors()) {
    const bool is_first = rounded.size() % 2 == 0;
    const std::string shard = is_first ? "one.safetensors" : "two.safetensors";
    shards[shard][name] = tensor.converted(is_first ? bfloat16 : float16);
    rounded[name] = shards[shard][name].converted(float32);
    index["weight_map"][name] = shard;
  }
  whole.set_tensors(rounded);

  const io_test::Folder cache;
  cache.write("refs/main", "c0ffee\n");
  folder_samples::write_files(folder_samples::all().at("bert"), cache.file("snapshots/c0ffee"));
  cache.write("snapshots/c0ffee/model.safetensors.index.json", index.dump());
  for (const auto& [name, tensors] : shards) {
    formats::write_safetensors({tensors, {}}, cache.file("blobs/" + name));
    fs::create_symlink("../../blobs/" + name, cache.file("snapshots/c0ffee/" + name));
  }
  EXPECT_TRUE(checks::close(output_of(cache.path()), output_of(whole.path()), 1e-6));
}

TEST(ModelFolder, ReadsTheNamesOfTheFirstBertCheckpoints) {
  const SampleFolder folder("bert");
  const Tensor expected = output_of(folder.path());
  StateDict tensors = folder.tensors();
  const std::string norm = "bert.embeddings.LayerNorm.";
  tensors[norm + "gamma"] = tensors.extract(norm + "weight").mapped();
  tensors[norm + "beta"] = tensors.extract(norm + "bias").mapped();
  tensors["bert.embeddings.position_ids"] = Tensor({1, 12}, int64);
  folder.set_tensors(tensors);
  EXPECT_TRUE(same_bits(output_of(folder.path()), expected));
}

TEST(ModelFolder, RefusesWeightsThatTheSettingsDoNotDescribe) {
  SampleFolder folder("bert");
  folder.change(R"({"config.json": {"num_hidden_layers": 3}})");
  EXPECT_TRUE(is_refused(folder.path(), "lack 'bert.encoder.layer.2."));
  folder.change(R"({"config.json": {"num_hidden_layers": 1}})");
  EXPECT_TRUE(is_refused(folder.path(), "have 'bert.encoder.layer.1."));
  folder.change(R"({"config.json": {"num_hidden_layers": 2, "vocab_size": 16000000}})");
  EXPECT_TRUE(is_refused(folder.path(), "word_embeddings"));
  fs::rename(folder.file("model.safetensors"), folder.file("pytorch_model.bin"));
  EXPECT_TRUE(is_refused(folder.path(), "pickle"));
  fs::remove(folder.file("config.json"));
  EXPECT_TRUE(is_refused(folder.path(), "no config.json"));
}

TEST(ModelFolder, AHeadForAnotherTaskIsLeftOut) {
  SampleFolder folder("bert");
  folder.change(R"({"config.json": {"architectures": ["BertForMultipleChoice"]}})");
  ModelFolder model(folder.path());
  EXPECT_EQ(model.description().head.outputs, 0);
  const ModelFolder::Loaded loaded = model.load(2);
  EXPECT_THAT(loaded.left_out, ElementsAre("classifier.bias", "classifier.weight"));
  const StateDict values = loaded.network->state_dict();
  EXPECT_TRUE(same_bits(values.at("classifier.bias"), Tensor({2})));
  const std::string pooler = "bert.pooler.dense.bias";
  EXPECT_TRUE(same_bits(values.at(pooler), folder.tensors().at(pooler)));
  EXPECT_EQ(loaded.stored.size(), values.size() - 2);
}

TEST(ModelFolder, ABaseModelGainsTheLayersOfItsFamilysHead) {
  const SampleFolder folder("roberta", R"({"config.json": {"architectures": ["RobertaModel"]}})");
  EXPECT_EQ(output_of(folder.path()).shape(), Ints({2, 8}));
  ModelFolder model(folder.path());
  const ModelFolder::Loaded loaded = model.load(2);
  EXPECT_EQ(loaded.stored.size(), loaded.network->named_state().size() - 4);
  model.save(*loaded.network, folder.file("tuned"), {.head = Head{.outputs = 2, .loss = "bce"}});
  const Json config = Json::parse(folder.read("tuned/config.json"));
  EXPECT_EQ(config["architectures"], Json({"RobertaForSequenceClassification"}));
  EXPECT_EQ(config["problem_type"], "multi_label_classification");
}

TEST(ModelFolder, AStartupProgramDoesNotDrawItsWeightsAgain) {
  const SampleFolder folder("vit");
  const Program startup;
  const ProgramGuard guard(Program(), startup);
  ModelFolder model(folder.path());
  const nn::AnyLayer network = model.load().network;
  Executor().run(startup);
  const std::string name = "vit.embeddings.cls_token";
  EXPECT_TRUE(same_bits(network->state_dict().at(name), folder.tensors().at(name)));
}

Ints ids_of(const std::string& folder, const std::string& text) {
  return ModelFolder(folder).description().tokenizer->encode(text).ids;
}

TEST(ModelFolder, FollowsItsTokenizersSettings) {
  SampleFolder folder("sentence");
  const std::string text = "Good films bad bad film";
  EXPECT_THAT(ids_of(folder.path(), text), ElementsAre(2, 5, 7, 8, 6, 3));
  folder.change(R"({"tokenizer_config.json": {"do_lower_case": false}})");
  EXPECT_THAT(ids_of(folder.path(), "Good"), ElementsAre(2, 9, 3));
  folder.change(R"({"sentence_bert_config.json": {"do_lower_case": true},
                    "tokenizer_config.json": {"truncation_side": "left"}})");
  EXPECT_THAT(ids_of(folder.path(), "Good"), ElementsAre(2, 5, 3));
  EXPECT_THAT(ids_of(folder.path(), text), ElementsAre(2, 8, 6, 6, 7, 3));

  const auto max_length = [&] {
    return ModelFolder(folder.path()).description().tokenizer->max_length();
  };
  folder.change(R"({"sentence_bert_config.json": null})");
  EXPECT_EQ(max_length(), 10);
  folder.change(R"({"tokenizer_config.json": {"model_max_length": 1e30}})");
  EXPECT_EQ(max_length(), 12);
}

ImageSettings image_of(const std::string& folder) {
  return *ModelFolder(folder).description().image;
}

TEST(ModelFolder, FollowsItsImageSettings) {
  SampleFolder resnet("resnet");
  EXPECT_EQ(image_of(resnet.path()).shape, Ints({3, 14, 14}));
  EXPECT_EQ(image_of(resnet.path()).fit, (io::ImageFit{.resize = {16}, .bicubic = true}));
  EXPECT_THAT(image_of(resnet.path()).scaling.mean, ElementsAre(0.4, 0.5, 0.6));
  resnet.change(R"({"preprocessor_config.json": {"do_rescale": false, "image_std": 51}})");
  EXPECT_THAT(image_of(resnet.path()).scaling.std, ElementsAre(0.2));

  EXPECT_EQ(image_of(SampleFolder("timm_resnet").path()).fit,
            (io::ImageFit{.resize = {20}, .bicubic = true, .rounds_to_even = true}));
  SampleFolder vit("vit");
  EXPECT_EQ(image_of(vit.path()).fit, (io::ImageFit{.resize = {8, 8}}));
  vit.change(R"({"preprocessor_config.json": {"size": 12}})");
  EXPECT_TRUE(is_refused(vit.path(), "[3, 12, 12]"));
}

TEST(ModelFolder, WritesThePreprocessingThatWasUsed) {
  for (const char* sample : {"resnet", "timm_vit"}) {
    const SampleFolder folder(sample);
    ModelFolder model(folder.path());
    model.save(*model.load().network, folder.file("tuned"),
               {.scaling = io::Normalization{{0.25}, {2}}});
    EXPECT_THAT(image_of(folder.file("tuned")).scaling.mean, ElementsAre(0.25, 0.25, 0.25));
  }
  for (const char* sample : {"bert", "sentence"}) {
    const SampleFolder folder(sample);
    ModelFolder model(folder.path());
    model.save(*model.load().network, folder.file("tuned"), {.max_length = 3});
    EXPECT_THAT(ids_of(folder.file("tuned"), "good film"), ElementsAre(2, 5, 3));
  }
}

class Saving : public testing::Test {
 protected:
  void save(const std::string& name, const std::string& run = "") const {
    model.save(*network, out.file(name), {}, {{"run", run}});
  }

  SampleFolder source{"sentence"};
  ModelFolder model{source.path()};
  nn::AnyLayer network = model.load().network;
  io_test::Folder out;
};

TEST_F(Saving, ReplacesItsOwnFolderAndLeavesNothingElse) {
  fs::create_directory(out.file("real"));
  fs::create_directory_symlink("real", out.file("link"));
  for (const char* run : {"first", "second"}) {
    ModelFolder::expect_writable(out.file("link/"));
    save("link/", run);
    EXPECT_EQ(ModelFolder(out.file("real")).metadata().at("run"), run);
  }
  EXPECT_THAT(entries_of(out.path()), ElementsAre("link", "real"));
  EXPECT_TRUE(fs::is_symlink(out.file("link")));
}

TEST_F(Saving, NeverReplacesAFolderThatHoldsSomethingElse) {
  EXPECT_TRUE(refused([&] { ModelFolder::expect_writable(source.path()); }, {"it holds"}));
  EXPECT_TRUE(refused([&] { ModelFolder::expect_writable(source.file("vocab.txt")); }, {"a file"}));
  EXPECT_TRUE(refused([&] { ModelFolder::expect_writable("."); }, {"a folder inside it"}));

  save("tuned", "first");
  out.write("tuned/dense/notes.txt", "mine");
  EXPECT_TRUE(refused([&] { save("tuned", "second"); }, {"dense/notes.txt", "tuned.new"}));
  EXPECT_EQ(out.read("tuned/dense/notes.txt"), "mine");
  EXPECT_EQ(ModelFolder(out.file("tuned")).metadata().at("run"), "first");
  EXPECT_EQ(ModelFolder(out.file("tuned.new")).metadata().at("run"), "second");
}

TEST_F(Saving, AFailedWriteLeavesTheOldFolder) {
  save("tuned", "first");
  EXPECT_TRUE(refused([&] { save("tuned", "\xFF"); }, {"UTF-8"}));
  EXPECT_THAT(entries_of(out.path()), ElementsAre("tuned"));
  EXPECT_EQ(ModelFolder(out.file("tuned")).metadata().at("run"), "first");
}

TEST_F(Saving, NeedsNothingOfTheOriginalFolder) {
  const Tensor expected = output_of(source.path());
  for (const std::string& name : entries_of(source.path())) fs::remove_all(source.file(name));
  save("tuned");
  EXPECT_TRUE(same_bits(output_of(out.file("tuned")), expected));
}

TEST(ModelFolder, ReadsNoModuleOutsideIt) {
  SampleFolder folder("sentence");
  Json modules = Json::parse(folder.read("modules.json"));
  modules[2]["path"] = "../dense";
  folder.write("modules.json", modules.dump());
  EXPECT_TRUE(is_refused(folder.path(), "'path'"));
}

}  // namespace
}  // namespace oarlock::folders

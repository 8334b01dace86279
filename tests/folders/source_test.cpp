// Whole jobs on model folders.

#include <gmock/gmock.h>
#include <png.h>

#include "folders/sample_folder.h"
#include "oarlock/job.h"
#include "oarlock/onnx/export.h"
#include "support/checks.h"

namespace oarlock::folders {
namespace {

namespace fs = std::filesystem;
using checks::close;
using checks::refused;
using folder_samples::SampleFolder;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

class FolderJob : public testing::Test {
 protected:
  /// Returns the notes.
  Names train(const job::ModelOptions& model, const std::string& data, job::TrainOptions options) {
    Names notes;
    if (!options.optimizer.learning_rate) options.optimizer.learning_rate = 0.05;
    job::train(model, {.path = data}, options,
               {.on_note = [&](const std::string& note) { notes.push_back(note); }});
    return notes;
  }

  std::string reviews(const std::string& bad, const std::string& good) const {
    return work.write("reviews.csv", "text,label\ngood film," + good + "\nbad films," + bad +
                                         "\nbad," + bad + "\ngood good," + good + "\n");
  }

  /// Wide photos, whose class shows in their centre only.
  std::string photos() const {
    for (const int i : {0, 1, 2, 3}) {
      png_image image{.version = PNG_IMAGE_VERSION, .width = 60, .height = 20};
      std::vector<std::uint8_t> pixels(60 * 20);
      for (std::size_t at = 0; at < pixels.size(); ++at) {
        const bool is_centre = at % 60 >= 15 && at % 60 < 45;
        pixels[at] = is_centre ? 200 * (i % 2) + at % 7 : 60 * i;
      }
      const std::string name = (i % 2 == 0 ? "photos/dark/" : "photos/light/") + std::to_string(i);
      const std::string path = work.write(name + ".png", "");
      EXPECT_TRUE(png_image_write_to_file(&image, path.c_str(), 0, pixels.data(), 0, nullptr));
    }
    return work.file("photos");
  }

  static Tensor scores(const job::ModelOptions& model, const std::string& data) {
    return job::predict(model, {.path = data}).outputs.front().second;
  }

  io_test::Folder work;
  std::string tuned = work.file("tuned");
};

TEST_F(FolderJob, EachFormOfTheResultPredictsTheSame) {
  const SampleFolder folder("sentence");
  const std::string data = reviews("no", "yes");
  const std::string onnx = work.file("tuned.onnx");
  const std::string weights = work.file("tuned.safetensors");
  for (const std::string& out : {tuned + "/", onnx, weights}) {
    EXPECT_THAT(train({.name = folder.path()}, data, {.epochs = 30, .out = out}),
                Contains(HasSubstr("a new one with 2 outputs")));
  }
  const Tensor expected = scores({.name = tuned}, data);
  for (const job::ModelOptions& model : std::vector<job::ModelOptions>{
           {.name = tuned}, {.name = onnx}, {.name = folder.path(), .weights = weights}}) {
    EXPECT_THAT(job::predict(model, {.path = data}).classes, ElementsAre("yes", "no", "no", "yes"));
    EXPECT_EQ(job::evaluate(model, {.path = data}).results.at("acc"), 1);
    EXPECT_TRUE(close(scores(model, data), expected, 1e-5));
  }
}

TEST_F(FolderJob, AnExportCropsPhotosAsTheFolderDoes) {
  const SampleFolder folder("timm_resnet");
  const std::string data = photos();
  for (const std::string& out : {tuned, work.file("tuned.onnx")}) {
    train({.name = folder.path()}, data, {.out = out});
    const Tensor logits = scores({.name = out}, data);
    // The two dark photos differ only outside the crop.
    EXPECT_EQ(logits.at(0), logits.at(2));
    EXPECT_NE(logits.at(0), logits.at(4));
    EXPECT_TRUE(close(logits, scores({.name = tuned}, data), 1e-4));
  }
  EXPECT_THAT(ModelFolder(tuned).description().head.labels, ElementsAre("dark", "light"));
}

/// The folder's network as another program would export it, into `onnx/`.
std::string export_into(const SampleFolder& folder) {
  ModelFolder model(folder.path());
  const std::string path = folder.file("onnx/model.onnx");
  onnx::export_network(model.load().network, path, model.description().architecture.inputs);
  return path;
}

TEST_F(FolderJob, ImageSettingsBesideAnOnnxFileAreFollowed) {
  for (const char* sample : {"resnet", "timm_resnet"}) {
    const SampleFolder folder(sample);
    const std::string model = export_into(folder);
    const Tensor expected = scores({.name = folder.path()}, photos());
    EXPECT_TRUE(close(scores({.name = model}, photos()), expected, 1e-4)) << sample;

    const std::string out = work.file("tuned.onnx");
    train({.name = model}, photos(), {.optimizer = {.learning_rate = 1e-9}, .out = out});
    EXPECT_TRUE(close(scores({.name = out}, photos()), expected, 1e-4)) << sample;
  }
}

TEST_F(FolderJob, SettingsBesideAnOnnxFileLeaveFloatArraysAlone) {
  SampleFolder folder("vit");
  const std::string model = export_into(folder);
  const Tensor pixels = folder_samples::inputs_for(fine_tune::Tuner(model).inputs()).front();
  io::write_npz(work.file("x.npz"), {{"pixel_values", pixels}});
  const Tensor expected = folder_samples::output_of(folder.path());
  EXPECT_TRUE(close(scores({.name = model}, work.file("x.npz")), expected, 1e-5));

  folder.change(R"({"preprocessor_config.json": {"size": 12}})");
  EXPECT_THAT(fine_tune::Tuner(model).take_notes(), Contains(HasSubstr("is not followed")));
  EXPECT_TRUE(close(scores({.name = model}, work.file("x.npz")), expected, 1e-5));
}

TEST_F(FolderJob, ARunResumesWithThePreprocessingThatItBeganWith) {
  SampleFolder folder("vit");
  const std::string model = export_into(folder);
  const std::string run = work.file("run");
  train({.name = model}, photos(), {.epochs = 1, .checkpoint_dir = run});
  folder.change(R"({"preprocessor_config.json": {"image_mean": 0.1, "resample": 3}})");
  const std::string out = work.file("tuned.onnx");
  train({.name = model}, photos(),
        {.epochs = 2, .checkpoint_dir = run, .resume = true, .out = out});
  EXPECT_THAT(fine_tune::Tuner(out).schema()->scaling.mean, testing::Each(0.5));
}

TEST_F(FolderJob, ATokenizerBesideAnOnnxFileIsUsed) {
  const SampleFolder folder("sentence");
  const std::string data = work.write("texts.csv", "text\nGood films bad bad film\nbad\n");
  EXPECT_TRUE(close(scores({.name = export_into(folder)}, data),
                    scores({.name = folder.path()}, data), 1e-5));
}

TEST_F(FolderJob, BatchNormKeepsItsStatisticsUnlessAsked) {
  const SampleFolder folder("timm_resnet");
  for (const bool updates : {false, true}) {
    train({.name = folder.path(), .update_statistics = updates}, photos(), {.out = tuned});
    const Tensor mean = read_checkpoint(tuned).tensors.at("bn1.running_mean");
    EXPECT_NE(static_cast<bool>(checks::same_bits(mean, folder.tensors().at("bn1.running_mean"))),
              updates);
  }
}

TEST_F(FolderJob, AFrozenBatchNormStaysFrozenAfterEvaluating) {
  const SampleFolder folder("timm_resnet");
  const fine_tune::Tuner tuner(folder.path(), {.update_statistics = true});
  const io::DatasetPtr data = tuner.open_data(photos()).dataset;
  const Model model(tuner.network(), tuner.inputs());
  tuner.freeze("bn1.*");
  model.prepare(tuner.preparation(tuner.make_optimizer()));
  model.evaluate(data, {.verbose = 0});
  model.fit(data, {}, {.batch_size = 4, .verbose = 0});
  EXPECT_TRUE(checks::same_bits(model.network()->state_dict().at("bn1._mean"),
                                folder.tensors().at("bn1.running_mean")));
}

TEST_F(FolderJob, TheHeadIsKeptOnlyIfItFitsTheLabels) {
  SampleFolder folder("bert");
  const auto keeps = [&](const std::string& bad, const std::string& good) {
    train({.name = folder.path()}, reviews(bad, good), {.freeze = "classifier.*", .out = tuned});
    return static_cast<bool>(checks::same_bits(read_checkpoint(tuned).tensors.at("classifier.bias"),
                                               folder.tensors().at("classifier.bias")));
  };
  const auto labels = [&] { return ModelFolder(tuned).description().head.labels; };
  for (const auto& [bad, good] : {std::pair{"sad", "glad"}, {"glad", "glad"}, {"0", "1"}}) {
    EXPECT_TRUE(keeps(bad, good)) << bad;
    EXPECT_THAT(labels(), ElementsAre("sad", "glad"));
  }
  EXPECT_FALSE(keeps("sad", "merry"));
  EXPECT_THAT(labels(), ElementsAre("merry", "sad"));
  EXPECT_FALSE(keeps("0", "2"));
  EXPECT_THAT(labels(), ElementsAre());
  folder.change(R"({"config.json": {"id2label": {"0": "1", "1": "0"}}})");
  EXPECT_FALSE(keeps("0", "1"));
}

TEST_F(FolderJob, EvaluatingNeverMakesAHead) {
  const SampleFolder bert("bert");
  const SampleFolder sentence("sentence");
  const std::string data = reviews("no", "yes");
  EXPECT_TRUE(refused([&] { job::evaluate({.name = bert.path()}, {.path = data}); }, {"glad"}));
  EXPECT_TRUE(
      refused([&] { job::evaluate({.name = sentence.path()}, {.path = data}); }, {"no head"}));
  const job::Predictions embedded = job::predict({.name = sentence.path()}, {.path = data});
  EXPECT_EQ(embedded.outputs.front().first, "embedding");
  EXPECT_THAT(embedded.classes, ElementsAre());
}

TEST_F(FolderJob, AnEmbeddingIsNotTakenForScores) {
  const SampleFolder folder("sentence");
  const fine_tune::Tuner tuner(folder.path());
  const io::DatasetPtr texts = tuner.texts({{"good", "bad"}}, Tensor({2}, Ints{0, 1}));
  const Model model(tuner.network(), tuner.inputs());
  model.prepare(tuner.preparation(tuner.make_optimizer()));
  EXPECT_TRUE(refused([&] { model.fit(texts, {}, {.verbose = 0}); }, {"no head", "classes"}));
}

TEST_F(FolderJob, ATunedFolderRemembersItsColumnsAndTakesOtherLabels) {
  const SampleFolder folder("bert");
  const std::string pairs = work.write("pairs.csv",
                                       "a,b,x,y\ngood,film,p,u\nbad,film,q,u\n"
                                       "bad,good,q,v\ngood,bad,r,v\n");
  job::train({.name = folder.path(), .loss = "bce"},
             {.path = pairs, .label = "y", .columns = {"b", "a"}}, {.out = tuned});
  EXPECT_THAT(job::predict({.name = tuned}, {.path = pairs}).classes,
              testing::Each(testing::AnyOf("u", "v")));
  EXPECT_THAT(train({.name = tuned}, pairs, {.out = tuned}), Contains(HasSubstr("it is kept")));
  job::train({.name = tuned, .loss = "cross_entropy"}, {.path = pairs, .label = "x"},
             {.out = tuned});
  const fine_tune::Tuner tuner(tuned, {.keep_head = true});
  EXPECT_THAT(tuner.schema()->columns, ElementsAre("b", "a"));
  EXPECT_THAT(tuner.class_names(), ElementsAre("p", "q", "r"));
}

TEST_F(FolderJob, AResumedRunEndsAsAWholeOne) {
  const SampleFolder folder("distilbert");
  const std::string data = reviews("no", "yes");
  const std::string run = work.file("run");
  train({.name = folder.path()}, data, {.epochs = 2, .out = work.file("whole")});
  train({.name = folder.path()}, data, {.epochs = 1, .checkpoint_dir = run});
  train({.name = folder.path()}, data,
        {.epochs = 2, .checkpoint_dir = run, .resume = true, .out = tuned});
  EXPECT_TRUE(work.read("tuned/model.safetensors") == work.read("whole/model.safetensors"));
}

TEST_F(FolderJob, WhatCannotWorkIsRefusedBeforeTraining) {
  const SampleFolder folder("bert");
  const std::string data = reviews("no", "yes");
  const auto refuses = [&](job::ModelOptions model, const job::TrainOptions& options,
                           const std::string& cause) {
    model.name = folder.path();
    const job::Observer observer{.on_start = [](const Model&) { ADD_FAILURE(); }};
    return refused([&] { job::train(model, {.path = data}, options, observer); }, {cause});
  };
  EXPECT_TRUE(refuses({}, {.out = folder.path()}, "it holds"));
  EXPECT_TRUE(refuses({}, {.out = work.file("missing/tuned")}, "no folder"));
  EXPECT_TRUE(refuses({}, {.checkpoint_dir = tuned + "/run", .out = tuned}, "--out replaces"));
  EXPECT_TRUE(refuses({}, {.out = folder.file("model.safetensors")}, "would replace"));
  EXPECT_TRUE(refuses({.pool = "mean"}, {}, "--pool"));
  EXPECT_TRUE(refuses({.update_statistics = true}, {}, "no batch norm"));
  EXPECT_FALSE(fs::exists(tuned));
}

TEST_F(FolderJob, DescribesWhichWeightsAreNew) {
  const SampleFolder folder("vit");
  const Json described = Json::parse(fine_tune::Tuner(folder.path(), {.classes = 3}).describe());
  Names fresh;
  for (const Json& weight : described["initializers"]) {
    if (weight["pretrained"] == false) fresh.push_back(weight["name"]);
  }
  EXPECT_THAT(fresh, ElementsAre("classifier.weight", "classifier.bias"));
}

TEST(ImageFit, CutsTheCentreOutOfTheResizedImage) {
  const Tensor row({1, 1, 4}, checks::Floats{0, 1, 2, 3});
  EXPECT_EQ(io::fit_image(1, 1, {.resize = {1}})(row).item(), 1);
  EXPECT_EQ(io::fit_image(1, 1, {.resize = {1}, .rounds_to_even = true})(row).item(), 2);
  // Pillow's answer, whose overshoot at the edge is clipped.
  const Tensor edge({1, 1, 4}, std::vector<std::uint8_t>{0, 0, 255, 255});
  EXPECT_THAT(io::fit_image(1, 8, {.bicubic = true})(edge).to_vector<std::uint8_t>(),
              ElementsAre(0, 0, 0, 52, 203, 255, 255, 255));
  EXPECT_TRUE(refused([] { io::fit_image(4, 4, {.resize = {3}}); }, {"cannot cut 4x4"}));
}

TEST_F(FolderJob, TheDataDecidesBetweenAHeadForWordsAndOneForTexts) {
  const SampleFolder folder("bert");
  const std::string words = work.write("t.conll", "good B-X\nfilms I-X\n\nbad O\ngood B-X\n");
  const std::string tagger = work.file("tagger");
  train({.name = folder.path()}, words, {.epochs = 40, .out = tagger});
  EXPECT_THAT(work.read("tagger/config.json"), HasSubstr("BertForTokenClassification"));
  EXPECT_EQ(job::evaluate({.name = tagger}, {.path = words}).results.at("acc"), 1);
  const std::string texts = work.write("new.csv", "text\ngood films\n");
  EXPECT_THAT(job::predict({.name = tagger}, {.path = texts}).classes, ElementsAre("B-X", "I-X"));

  train({.name = tagger}, reviews("no", "yes"), {.epochs = 1, .out = work.file("classifier")});
  EXPECT_EQ(job::predict({.name = work.file("classifier")}, {.path = texts}).classes.size(), 1);
}

TEST_F(FolderJob, AnEncoderFindsListsOfLabelsInJsonLines) {
  const SampleFolder folder("roberta", R"({"config.json": {"architectures": ["RobertaModel"]}})");
  const std::string path = work.write("t.jsonl", R"({"text": "good", "label": ["a", "b"]}
{"text": "bad", "label": ["b"]}
{"text": "film", "label": []}
{"text": "films", "label": ["a"]})");
  const fine_tune::Tuner tuner(folder.path());
  const Tensor labels = tuner.open_data(path).dataset->batch({0, 1, 2, 3}).back();
  EXPECT_EQ(tuner.loss(), "bce");
  EXPECT_THAT(labels.converted(float32).to_vector<float>(), ElementsAre(1, 1, 0, 1, 0, 0, 1, 0));
}

TEST_F(FolderJob, SeveralLabelsGoInTheOrderOfTheHead) {
  const SampleFolder folder("bert",
                            R"({"config.json": {"problem_type": "multi_label_classification"}})");
  const auto labels = [&](const std::string& table, const std::string& label) {
    const fine_tune::Tuner tuner(folder.path(), {.keep_head = true});
    const io::Data data = tuner.open_data(work.write("t.csv", table), {.label = label});
    return data.dataset->batch({0, 1, 2}).back().converted(float32).to_vector<float>();
  };
  EXPECT_THAT(labels("text,label\nbad,sad\ngood,glad\nfilm,glad|sad\n", "label"),
              ElementsAre(1, 0, 0, 1, 1, 1));
  EXPECT_THAT(labels("text,glad,sad\nbad,0,1\ngood,1,0\nfilm,1,1\n", "glad,sad"),
              ElementsAre(1, 0, 0, 1, 1, 1));
}

}  // namespace
}  // namespace oarlock::folders

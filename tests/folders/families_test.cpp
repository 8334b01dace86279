#include <gmock/gmock.h>

#include "folders/sample_folder.h"
#include "oarlock/onnx/export.h"
#include "oarlock/onnx/load.h"
#include "support/checks.h"

namespace oarlock::folders {
namespace {

using checks::close;
using checks::Floats;
using checks::refused;
using folder_samples::output_of;
using folder_samples::SampleFolder;

struct Recorded {
  const char* sample;
  /// What Transformers, sentence-transformers or timm gives for that folder, in float64.
  Floats output;
};

class Family : public testing::TestWithParam<Recorded> {
 protected:
  SampleFolder folder{GetParam().sample};
  Tensor expected{{2, 2}, GetParam().output};
};

TEST_P(Family, GivesItsOriginsOutput) {
  EXPECT_TRUE(close(output_of(folder.path()), expected, 2e-5));
}

TEST_P(Family, GivesTheSameFromAnExport) {
  ModelFolder model(folder.path());
  const std::vector<InputSpec>& inputs = model.description().architecture.inputs;
  onnx::export_network(model.load().network, folder.file("model.onnx"), inputs);
  EXPECT_TRUE(close(output_of(onnx::load(folder.file("model.onnx")), inputs), expected, 2e-5));
}

TEST_P(Family, WritesTheTensorsThatItRead) {
  ModelFolder model(folder.path());
  model.save(*model.load().network, folder.file("copy"), {});
  const StateDict before = folder.tensors();
  const StateDict after = formats::read_safetensors(folder.file("copy/model.safetensors")).tensors;
  ASSERT_EQ(after.size(), before.size());
  for (const auto& [name, tensor] : before) {
    EXPECT_TRUE(checks::same_bits(after.at(name), tensor)) << name;
  }
  EXPECT_TRUE(close(output_of(folder.file("copy")), expected, 2e-5));
}

TEST_P(Family, WritesANewHeadWithItsLabels) {
  ModelFolder model(folder.path());
  const nn::AnyLayer network = model.load(3).network;
  const Head head{.outputs = 3, .labels = {"x", "y", "z"}};
  model.save(*network, folder.file("tuned"), {.head = head});

  const Tensor logits = output_of(network, model.description().architecture.inputs);
  EXPECT_EQ(logits.shape(), Ints({2, 3}));
  EXPECT_TRUE(checks::same_bits(output_of(folder.file("tuned")), logits));
  EXPECT_EQ(ModelFolder(folder.file("tuned")).description().head.labels, head.labels);
}

INSTANTIATE_TEST_SUITE_P(Folders, Family,
                         testing::ValuesIn(std::vector<Recorded>{
                             {"bert", {-0.929663F, -0.5883753F, -0.8370297F, -0.9503233F}},
                             {"roberta", {-0.1767655F, -0.3152221F, -0.2746294F, -0.01034602F}},
                             {"distilbert", {-1.483909F, -2.343143F, -1.399074F, -2.280629F}},
                             {"sentence", {-0.3823788F, -0.9240056F, -0.2151639F, -0.976578F}},
                             {"resnet", {-0.304905F, -0.5827046F, -0.3244177F, -0.5909287F}},
                             {"vit", {1.428208F, -0.9987903F, -0.6265436F, -0.6863878F}},
                             {"dinov2", {1.09124F, -1.946105F, 1.177824F, -1.752374F}},
                             {"timm_resnet", {-1.037908F, -0.4674029F, -1.189475F, -0.7145517F}},
                             {"timm_vit", {-0.4048563F, 0.8801996F, -0.5318478F, 0.8004613F}},
                         }),
                         [](const auto& row) { return row.param.sample; });

TEST(Folders, ASettingThatIsNotBuiltIsRefusedByName) {
  struct Row {
    const char* sample;
    const char* file;
    const char* key;
    const char* value;
  };
  for (const Row& row : std::vector<Row>{
           {"bert", "config.json", "model_type", R"("mpnet")"},
           {"bert", "config.json", "position_embedding_type", R"("relative_key")"},
           {"bert", "config.json", "is_decoder", "true"},
           {"bert", "config.json", "hidden_act", R"("mish")"},
           {"bert", "config.json", "auto_map", R"({"AutoModel": "own.Model"})"},
           {"bert", "config.json", "quantization_config", R"({"bits": 4})"},
           {"bert", "config.json", "num_attention_heads", "3"},
           {"bert", "config.json", "num_hidden_layers", "257"},
           {"bert", "config.json", "hidden_size", "18446744073709551615"},
           {"bert", "config.json", "hidden_dropout_prob", R"("0.1")"},
           {"bert", "tokenizer_config.json", "padding_side", R"("left")"},
           {"bert", "tokenizer_config.json", "tokenizer_class", R"("BertJapaneseTokenizer")"},
           {"roberta", "config.json", "pad_token_id", "11"},
           {"distilbert", "config.json", "sinusoidal_pos_embds", "true"},
           {"sentence", "pool/config.json", "pooling_mode", R"("median")"},
           {"sentence", "dense/config.json", "use_residual", "true"},
           {"sentence", "dense/config.json", "in_features", "8"},
           {"sentence", "config_sentence_transformers.json", "truncate_dim", "4"},
           {"resnet", "config.json", "depths", "[1]"},
           {"resnet", "preprocessor_config.json", "resample", "1"},
           {"vit", "preprocessor_config.json", "image_processor_type", R"("CLIPImageProcessor")"},
           {"vit", "preprocessor_config.json", "image_std", "[1, 0, 1]"},
           {"dinov2", "preprocessor_config.json", "crop_size", "16"},
           {"timm_resnet", "config.json", "architecture", R"("convnext_tiny")"},
           {"timm_resnet", "config.json", "model_args", R"({"output_stride": 8})"},
           {"timm_vit", "config.json", "label_names", R"(["ant"])"}}) {
    const io_test::Folder folder;
    Json files = folder_samples::all().at(row.sample);
    files[row.file][row.key] = Json::parse(row.value);
    folder_samples::write_files(files, folder.path());
    EXPECT_TRUE(refused([&] { ModelFolder{folder.path()}; }, {folder.path(), row.file, row.key}));
  }
}

}  // namespace
}  // namespace oarlock::folders

#pragma once

#include <filesystem>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <string>

/// The settings of a tiny model folder of each family, for the tests and the fuzzer.
namespace oarlock::folder_samples {

using Json = nlohmann::json;

/// Each is an object with the content of each file under its name.
inline const std::map<std::string, Json>& all() {
  static const std::map<std::string, Json> samples = [] {
    const Json encoder = Json::parse(R"({
      "vocab.txt": "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ngood\nbad\nfilm\n##s\nGood\n",
      "tokenizer_config.json": {"model_max_length": 10, "do_lower_case": true},
      "config.json": {"model_type": "bert", "architectures": ["BertForSequenceClassification"],
        "id2label": {"0": "sad", "1": "glad"}, "vocab_size": 10, "hidden_size": 8,
        "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12,
        "max_position_embeddings": 12, "hidden_act": "gelu", "torch_dtype": "float32"}})");
    const auto encoder_with = [&](const char* changes) {
      Json files = encoder;
      files.merge_patch(Json::parse(changes));
      return files;
    };
    return std::map<std::string, Json>{
        {"bert", encoder},
        {"roberta", encoder_with(R"({"config.json": {"model_type": "roberta", "pad_token_id": 0,
           "architectures": ["RobertaForSequenceClassification"], "type_vocab_size": 1}})")},
        {"distilbert", encoder_with(R"({"config.json": {"model_type": "distilbert", "dim": 8,
           "architectures": ["DistilBertForSequenceClassification"], "n_layers": 2, "n_heads": 2,
           "hidden_dim": 12, "hidden_size": null, "num_hidden_layers": null,
           "num_attention_heads": null}})")},
        {"sentence", encoder_with(R"({
           "config.json": {"architectures": ["BertModel"], "id2label": null},
           "sentence_bert_config.json": {"max_seq_length": 6, "do_lower_case": false},
           "modules.json": [
             {"name": "0", "path": "", "type": "sentence_transformers.models.Transformer"},
             {"name": "1", "path": "pool", "type": "sentence_transformers.models.Pooling"},
             {"name": "2", "path": "dense", "type": "sentence_transformers.models.Dense"},
             {"name": "3", "path": "norm", "type": "sentence_transformers.models.Normalize"}],
           "pool/config.json": {"word_embedding_dimension": 8, "pooling_mode_mean_tokens": true,
             "pooling_mode_max_tokens": true},
           "dense/config.json": {"in_features": 16, "out_features": 2, "bias": true,
             "activation_function": "torch.nn.modules.activation.Tanh"}})")},
        {"resnet", Json::parse(R"({
           "config.json": {"model_type": "resnet", "architectures": ["ResNetForImageClassification"],
             "embedding_size": 4, "hidden_sizes": [8, 16], "depths": [1, 2]},
           "preprocessor_config.json": {"size": 14, "crop_pct": 0.875, "resample": 3,
             "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}})")},
        {"vit", Json::parse(R"({
           "config.json": {"model_type": "vit", "architectures": ["ViTForImageClassification"],
             "hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2,
             "intermediate_size": 12, "image_size": 8, "patch_size": 4},
           "preprocessor_config.json": {"size": {"height": 8, "width": 8}}})")},
        {"dinov2", Json::parse(R"({
           "config.json": {"model_type": "dinov2", "architectures": ["Dinov2ForImageClassification"],
             "hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "mlp_ratio": 2,
             "image_size": 20, "patch_size": 4, "use_mask_token": false},
           "preprocessor_config.json": {"image_processor_type": "BitImageProcessor",
             "size": {"shortest_edge": 14}, "crop_size": {"height": 12, "width": 8}}})")},
        {"timm_resnet",
         Json::parse(R"({"config.json": {"architecture": "resnet18", "num_classes": 2,
           "model_args": {"layers": [1, 1, 1, 1], "channels": [4, 4, 8, 8]},
           "pretrained_cfg": {"input_size": [3, 16, 16], "crop_pct": 0.8,
             "interpolation": "bicubic", "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]}}})")},
        {"timm_vit", Json::parse(R"({"config.json": {"architecture": "vit_tiny_patch16_224",
           "num_classes": 2, "label_names": ["ant", "bee"],
           "model_args": {"embed_dim": 6, "depth": 2, "patch_size": 4, "img_size": 8},
           "pretrained_cfg": {"input_size": [3, 8, 8], "fixed_input_size": true}}})")}};
  }();
  return samples;
}

/// Text is written as it is, and anything else as JSON.
inline void write_files(const Json& files, const std::filesystem::path& folder) {
  for (const auto& item : files.items()) {
    const std::filesystem::path path = folder / item.key();
    std::filesystem::create_directories(path.parent_path());
    const Json& content = item.value();
    std::ofstream(path) << (content.is_string() ? content.get<std::string>() : content.dump());
  }
}

}  // namespace oarlock::folder_samples

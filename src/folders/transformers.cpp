// A folder as Transformers' `save_pretrained` writes it.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "folders/description.h"
#include "folders/families/parts.h"
#include "folders/unloaded.h"

namespace oarlock::folders {
namespace {

/// What Transformers calls a label that has no name.
std::string unnamed_label(std::int64_t index) { return fmt::format("LABEL_{}", index); }

void write_head(const Head& head, Json& config) {
  config.erase("num_labels");
  config["id2label"] = config["label2id"] = Json::object();
  for (std::int64_t i = 0; i < head.outputs; ++i) {
    const std::string label = head.labels.empty() ? unnamed_label(i) : head.labels[i];
    config["id2label"][std::to_string(i)] = label;
    config["label2id"][label] = i;
  }
  config["problem_type"] = head.loss == "mse"   ? "regression"
                           : head.loss == "bce" ? "multi_label_classification"
                                                : "single_label_classification";
}

std::string changed_config(const Files& files, const Description& description,
                           const Changes& changes) {
  Json config = json_of(files, "config.json");
  // Transformers would round the weights to the width that the config names.
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (config.contains(key)) config[key] = "float32";
  }
  if (changes.head) write_head(*changes.head, config);
  if (description.always_base_model) return json_text(config);
  if (changes.head || description.head.outputs > 0) {
    config["architectures"] = Names{description.architecture.classifier_class};
  } else {
    config.erase("architectures");
  }
  return json_text(config);
}

/// BertForTokenClassification for BertForSequenceClassification.
std::string tagger_class(const Architecture& architecture) {
  const std::string& name = architecture.classifier_class;
  return name.substr(0, name.rfind("For")) + "ForTokenClassification";
}

/// The same encoder, as Transformers puts it under a head for each token.
Architecture as_tagger(Architecture architecture) {
  architecture.neck = Chain({{"dropout", nn::Dropout(architecture.tagger_dropout)}});
  architecture.classifier_name = "classifier";
  architecture.classifier_class = tagger_class(architecture);
  return architecture;
}

}  // namespace

Files changed_transformers(Files files, const Description& description, const Changes& changes) {
  files["config.json"] = changed_config(files, description, changes);
  if (changes.max_length) {
    Json config = json_of(files, "tokenizer_config.json");
    config["model_max_length"] = *changes.max_length;
    files["tokenizer_config.json"] = json_text(config);
  }
  if (changes.scaling && description.image) {
    const io::Normalization scaling = per_channel(*changes.scaling, description.image->shape[0]);
    Json config = json_of(files, "preprocessor_config.json");
    config["do_rescale"] = config["do_normalize"] = true;
    config["rescale_factor"] = 1.0 / 255;
    config["image_mean"] = scaling.mean;
    config["image_std"] = scaling.std;
    files["preprocessor_config.json"] = json_text(config);
  }
  return files;
}

Head head_in(const Config& config) {
  const Config labels = config.part("id2label");
  Head head{.outputs = labels.json().empty() ? config.size("num_labels", 2)
                                             : static_cast<std::int64_t>(labels.json().size())};
  bool are_named = false;
  for (std::int64_t i = 0; i < head.outputs && !labels.json().empty(); ++i) {
    const std::string key = std::to_string(i);
    if (!labels.has(key)) labels.refuse(key, "the labels must be numbered from 0, without gaps");
    const Json& label = labels.json().at(key);
    head.labels.push_back(label.is_string() ? label.get<std::string>() : label.dump());
    are_named = are_named || head.labels.back() != unnamed_label(i);
  }
  if (!are_named) head.labels.clear();

  const std::string problem = config.choice(
      "problem_type", {"single_label_classification", "multi_label_classification", "regression"});
  if (problem == "multi_label_classification") head.loss = "bce";
  if (problem == "regression" || (!config.has("problem_type") && head.outputs == 1)) {
    head.loss = "mse";
  }
  return head;
}

namespace {

/// Without `tags_words`, the class that the config names decides.
Description describe_as(FolderFiles& folder, const TextOverrides& text,
                        std::optional<bool> tags_words) {
  const Config config = folder.config("config.json");
  Description description{.architecture = transformers_architecture(config),
                          .changed = changed_transformers};
  Architecture& architecture = description.architecture;
  description.tags_words = architecture.max_positions > 0 &&
                           tags_words.value_or(std::ranges::count(config.texts("architectures"),
                                                                  tagger_class(architecture)) > 0);
  if (description.tags_words) architecture = as_tagger(architecture);
  description.base_model = architecture.body_name;
  // Heads for other tasks, such as answering, may have the very same weight names.
  if (std::ranges::count(config.texts("architectures"), architecture.classifier_class) > 0) {
    description.head = head_in(config);
  }
  if (architecture.max_positions > 0) {
    description.tokenizer = read_tokenizer(folder, architecture.max_positions, text);
  } else {
    const std::int64_t channels = architecture.inputs.front().shape[1].value();
    description.image = read_image_processor(folder, config.text("model_type"), channels);
  }
  return description;
}

}  // namespace

Description describe_transformers(FolderFiles& folder, const TextOverrides& text) {
  return describe_as(folder, text, std::nullopt);
}

Description describe_for_other_head(FolderFiles& folder, bool tags_words) {
  const Unloaded unloaded;
  return describe_as(folder, {}, tags_words);
}

}  // namespace oarlock::folders

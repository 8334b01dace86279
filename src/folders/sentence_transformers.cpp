// A folder of sentence-transformers: one of Transformers, and a list of the modules that follow its
// encoder. A head is a last Dense module without activation, which is called "classifier". It takes
// the place of a last Normalize, whose vectors are so short that a head on them would learn slowly.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "folders/description.h"
#include "folders/families/sentence_modules.h"
#include "oarlock/nn/common.h"

namespace oarlock::folders {
namespace {

constexpr const char* kHeadName = "classifier";
constexpr const char* kIdentity = "torch.nn.modules.linear.Identity";
constexpr std::size_t kMostModules = 16;

/// An entry of modules.json.
struct Module {
  Config entry;
  std::string name = entry.text("name");
  std::string path = entry.text("path");

  /// The library has moved its classes between packages, but kept their names.
  bool is(const std::string& kind) const {
    const std::string type = entry.text("type");
    return type.starts_with("sentence_transformers.") && type.ends_with("." + kind);
  }
  std::string config_file() const { return path + "/config.json"; }
};

std::vector<Module> modules_in(const Json& list) {
  if (!list.is_array() || list.empty() || list.size() > kMostModules) {
    fail("modules.json must list from 1 to {} modules", kMostModules);
  }
  std::vector<Module> modules;
  for (const Json& entry : list) {
    const Module module{Config(entry, fmt::format("modules.json: module {}", modules.size()))};
    if (modules.empty() != module.path.empty() || !lies_inside(module.path) ||
        std::ranges::count(modules, module.path, &Module::path) > 0) {
      module.entry.refuse("path",
                          "the first module must lie in the folder itself, and each other "
                          "in a folder of its own inside it");
    }
    if (module.name.empty() || module.name.find('.') != std::string::npos ||
        std::ranges::count(modules, module.name, &Module::name) > 0) {
      module.entry.refuse("name", "each module needs a name of its own, without dots");
    }
    modules.push_back(module);
  }
  return modules;
}

/// Without the head, or the Normalize that a head would replace.
std::vector<Module> before_head(std::vector<Module> modules) {
  const Module& last = modules.back();
  if (last.is("Normalize") || (last.is("Dense") && last.name == kHeadName)) modules.pop_back();
  return modules;
}

std::string head_folder(const std::vector<Module>& before) {
  std::string path = fmt::format("{}_Dense", before.size());
  while (std::ranges::count(before, path, &Module::path) > 0) path += '_';
  return path;
}

/// Its settings on the encoder. Those on the whole model must leave texts and vectors as they are.
Config encoder_settings(FolderFiles& folder) {
  const Config model = folder.config("config_sentence_transformers.json");
  model.expect_off({"truncate_dim"});
  if (!model.part("prompts").text(model.text("default_prompt_name")).empty()) {
    model.refuse(
        "default_prompt_name",
        "Oarlock puts no prompt before a text: put it into the data, and set this to null");
  }
  const Config encoder = folder.config("sentence_bert_config.json");
  encoder.expect_off({"processing_kwargs", "query_length", "document_length", "query_expansion",
                      "model_args", "tokenizer_args", "config_args"});
  return encoder;
}

SentenceModule module_after_pooling(FolderFiles& folder, const Module& module, std::int64_t width) {
  if (module.is("Dense")) return dense_module(folder.config(module.config_file()), width);
  if (module.is("Normalize")) return normalize_module(folder.config(module.config_file()), width);
  module.entry.refuse("type", "after the pooling, Oarlock builds only Dense and Normalize");
}

Head head_of(FolderFiles& folder, const Module& module, std::int64_t width) {
  const Config config = folder.config(module.config_file());
  if (config.text("activation_function") != kIdentity) {
    config.refuse("activation_function", "a module called 'classifier' must give logits");
  }
  const std::int64_t outputs = dense_module(config, width).width;
  const Head head = head_in(folder.config("config.json"));
  return head.outputs == outputs ? head : Head{.outputs = outputs};
}

void write_head(Files& files, const Description& description, const Head& head) {
  const std::vector<Module> all = modules_in(json_of(files, "modules.json"));
  const std::vector<Module> before = before_head(all);
  if (before.size() < all.size()) files.erase(all.back().config_file());
  const std::string& path = description.modules.at(kHeadName);
  Json list = Json::array();
  for (const Module& module : before) list.push_back(module.entry.json());
  list.push_back({{"idx", before.size()},
                  {"name", kHeadName},
                  {"path", path},
                  {"type", "sentence_transformers.models.Dense"}});
  files["modules.json"] = json_text(list);
  files[path + "/config.json"] = json_text({{"in_features", description.architecture.width},
                                            {"out_features", head.outputs},
                                            {"bias", true},
                                            {"activation_function", kIdentity}});
}

Files changed(Files files, const Description& description, const Changes& changes) {
  files = changed_transformers(std::move(files), description, changes);
  if (changes.head && description.always_base_model) write_head(files, description, *changes.head);
  if (changes.max_length) {
    Json config = json_of(files, "sentence_bert_config.json");
    config["max_seq_length"] = *changes.max_length;
    files["sentence_bert_config.json"] = json_text(config);
  }
  return files;
}

/// Puts the modules after the encoder, in the place of the family's own head.
void add_modules(FolderFiles& folder, const std::vector<Module>& all, Description& description) {
  Architecture& architecture = description.architecture;
  if (!all[1].is("Pooling")) all[1].entry.refuse("type", "the second module must be a Pooling");
  if (!folder.has(all[1].config_file())) fail("it has no {}", all[1].config_file());
  SentenceModule last = pooling_module(folder.config(all[1].config_file()), architecture.width);
  nn::NamedLayers layers = {{description.base_model, architecture.body}, {all[1].name, last.layer}};

  const std::vector<Module> before = before_head(all);
  for (const Module& module : std::span(before).subspan(1)) {
    if (module.name == description.base_model || module.name == kHeadName) {
      module.entry.refuse("name", "that is the name of the encoder, or of a last module's head");
    }
  }
  for (const Module& module : std::span(before).subspan(2)) {
    last = module_after_pooling(folder, module, last.width);
    layers.emplace_back(module.name, last.layer);
    if (module.is("Dense")) description.modules[module.name] = module.path;
  }

  architecture.body = sentence_encoder(layers);
  architecture.body_name.clear();
  architecture.embedding = architecture.neck = nn::Identity();
  architecture.classifier_name = std::string(kHeadName) + ".linear";
  architecture.width = last.width;
  description.always_base_model = true;
  description.modules[kHeadName] = head_folder(before);
  if (before.size() == all.size()) return;
  if (all.back().is("Normalize")) {
    architecture.embedding = module_after_pooling(folder, all.back(), last.width).layer;
  } else {
    description.head = head_of(folder, all.back(), last.width);
    description.modules[kHeadName] = all.back().path;
  }
}

}  // namespace

TextOverrides text_overrides(const Config& config) {
  TextOverrides text{.lowercase = config.flag("do_lower_case", false)};
  if (config.has("max_seq_length")) text.max_length = config.size("max_seq_length", 0);
  return text;
}

Description describe_sentence_transformers(FolderFiles& folder) {
  const std::vector<Module> modules =
      modules_in(parse_json(folder.text("modules.json"), "modules.json"));
  if (!modules[0].is("Transformer")) {
    modules[0].entry.refuse("type", "the first module must be a Transformer");
  }
  const Config settings = encoder_settings(folder);
  Description description = describe_transformers(folder, text_overrides(settings));
  description.changed = changed;
  if (description.architecture.max_positions == 0) {
    fail("of sentence-transformers, Oarlock builds only the models for text");
  }
  // A cross-encoder has no other module, and is a classifier of Transformers.
  const bool is_alone = modules.size() == 1;
  settings.choice("transformer_task",
                  {is_alone ? "sequence-classification" : "feature-extraction"});
  if (is_alone) return description;
  description.head = {};
  add_modules(folder, modules, description);
  return description;
}

}  // namespace oarlock::folders

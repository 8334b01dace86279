#include "folders/decoders/write_folder.h"

#include <nlohmann/json.hpp>

#include "base/atomic_file.h"
#include "folders/atomic_folder.h"
#include "folders/decoders/family.h"
#include "folders/decoders/stored_weights.h"
#include "folders/weight_files.h"

namespace oarlock::folders::decoders {
namespace {

/// Transformers 4 ignores `rope_parameters` without a word, and would turn at the default base.
void add_old_rope_spelling(const Settings& settings, Json& json) {
  const Config config(json, "config.json");
  if (settings.rotary.type.empty() || !config.is_on("rope_parameters")) return;
  json["rope_theta"] = settings.rotary.base;
  if (settings.window_rotary) json["rope_local_base_freq"] = settings.window_rotary->base;
  if (settings.rotary.type == "default" || config.is_on("rope_scaling")) return;
  const Config parameters = config.part("rope_parameters");
  Json scaling = (settings.window_rotary ? parameters.part("full_attention") : parameters).json();
  scaling.erase("rope_theta");
  scaling["rope_type"] = settings.rotary.type;
  scaling["factor"] = settings.rotary.factor;
  json["rope_scaling"] = scaling;
}

std::string changed_config(const Files& files, const Settings& settings, DType dtype,
                           bool is_head_tied) {
  Json config = json_of(files, "config.json");
  config["architectures"] = Names{settings.class_name};
  // Transformers would round the weights to the width that the config names.
  config["dtype"] = config["torch_dtype"] = to_string(dtype);
  config["tie_word_embeddings"] = is_head_tied;
  add_old_rope_spelling(settings, config);
  return json_text(config);
}

/// Transformers 5 writes two things here that 4 fails on, and reads the older spelling of both.
void use_old_tokenizer_spelling(Files& files) {
  const std::string name = "tokenizer_config.json";
  const Json original = json_of(files, name);
  Json config = original;
  if (config.value("tokenizer_class", Json()) == "TokenizersBackend") {
    config["tokenizer_class"] = "PreTrainedTokenizerFast";
  }
  if (config.value("extra_special_tokens", Json()).is_array()) {
    config["additional_special_tokens"] = original["extra_special_tokens"];
    config.erase("extra_special_tokens");
  }
  if (config != original) files[name] = json_text(config);
}

}  // namespace

void write_folder(Files files, const Settings& settings, formats::TensorSources weights,
                  DType dtype, const std::filesystem::path& path) {
  files["config.json"] = changed_config(files, settings, dtype, !weights.contains(kHeadName));
  use_old_tokenizer_spelling(files);
  for (auto& [name, source] : weights) {
    source.dtype = dtype;
    source.read = [read = source.read, dtype, key = name] { return narrowed(read(), dtype, key); };
  }
  Names names = {kWeightsFile};
  for (const auto& file : files) names.push_back(file.first);

  AtomicFolder folder(path);
  formats::write_safetensors(weights, record_of(names), folder.partial() / kWeightsFile);
  for (const auto& [name, text] : files) write_text(folder.partial() / name, text);
  folder.commit(files_written_to(path));
}

}  // namespace oarlock::folders::decoders

#include "folders/peft_folder.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

#include "base/atomic_file.h"
#include "base/error_context.h"
#include "base/host_tensors.h"
#include "base/ints.h"
#include "base/text.h"
#include "folders/atomic_folder.h"
#include "folders/decoders/chat_settings.h"
#include "folders/folder_files.h"
#include "folders/peft_base_sample.h"
#include "folders/peft_chat.h"
#include "folders/peft_config.h"
#include "folders/weight_files.h"
#include "formats/safetensors.h"
#include "nn/state.h"

namespace oarlock::folders {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfigFile = "adapter_config.json";
/// In front of every key.
constexpr const char* kWrapper = "base_model.model.";
/// In the metadata of the weights.
constexpr const char* kSampleKey = "oarlock_base";

std::string context_of(const fs::path& path) {
  return "cannot load the adapter '" + path.string() + "'";
}

/// A model in the hub's cache stands for the snapshot of its main branch.
FolderFiles adapter_files(const fs::path& path) {
  if (std::error_code absent; !fs::is_directory(path, absent)) fail("there is no such folder");
  const FolderFiles folder(path);
  if (!folder.has(kConfigFile)) fail("it has no {}, so it is no PEFT folder", kConfigFile);
  if (!folder.has(kAdapterFile) && folder.has("adapter_model.bin")) {
    fail(
        "adapter_model.bin is a pickle, which only Python can read: load the adapter there and "
        "save it again, which writes {}",
        kAdapterFile);
  }
  return folder;
}

bool is_transposed_in_files(const nn::WeightPlace& place, const PeftBase& base) {
  return !base.is_decoder && place.owner.kind() == "Linear" && place.member == "weight";
}

/// A weight of an adapter, under the network's name and in the file's shape.
struct Entry {
  std::string name;
  Ints shape;
  bool is_transposed = false;
};

std::vector<Entry> entries_of(const nn::Layer& network, const nn::Adapter& adapter,
                              const PeftBase& base) {
  std::vector<Entry> entries;
  for (const auto& [name, rank, alpha] : adapter.spec.targets) {
    const nn::LinearLayer& layer = *std::ranges::find(adapter.layers, name, &nn::LinearLayer::name);
    entries.push_back({name + ".lora_A.weight", {rank, layer.inputs()}});
    entries.push_back({name + ".lora_B.weight", {layer.outputs(), rank}});
  }
  for (const nn::WeightPlace& place : nn::weight_places(network)) {
    if (!nn::lies_in(place.name, adapter.spec.whole)) continue;
    Entry& entry = entries.emplace_back(place.name, place.weight().shape(),
                                        is_transposed_in_files(place, base));
    if (entry.is_transposed) std::ranges::reverse(entry.shape);
  }
  return entries;
}

/// The library's class and release decide the names, so this takes the form that fits most keys.
ModuleNames naming_of(const StateDict& tensors, const std::vector<nn::LinearLayer>& layers,
                      const ModuleNames& usual) {
  const std::vector<ModuleNames> forms = {usual, {usual.prefix, {}}, {"", usual.renames}, {}};
  return std::ranges::max(forms, {}, [&](const ModuleNames& module_name) {
    return std::ranges::count_if(layers, [&](const nn::LinearLayer& layer) {
      return tensors.contains(module_name(layer.name) + ".lora_A.weight");
    });
  });
}

Tensor take(StateDict& tensors, const std::string& key, const Ints& shape) {
  const auto found = tensors.extract(key);
  if (!found) fail("it lacks {}, which its settings call for in this model", in_quotes(key, '\''));
  const Tensor& value = found.mapped();
  if (value.shape() != shape || !is_floating(value.dtype())) {
    fail("its {} is {}{}, but its settings and this model call for floats of {}",
         in_quotes(key, '\''), to_string(value.dtype()), to_string(value.shape()),
         to_string(shape));
  }
  return value.converted(value.dtype() == float64 ? float64 : float32);
}

/// Refuses a tensor that the adapter has no use for, unless no output can depend on it.
void expect_idle(const std::string& key, const Tensor& value, const nn::Layer& network,
                 const PeftBase& base, const ModuleNames& module_name) {
  const std::vector<nn::WeightPlace> places = nn::weight_places(network);
  const auto place_of = [&](const std::string& wanted) {
    return std::ranges::find(places, wanted,
                             [&](const nn::WeightPlace& place) { return module_name(place.name); });
  };
  // A base model has a pooler, which an embedding leaves out.
  const std::size_t pooler = key.find("pooler.dense.lora_");
  if (pooler != std::string::npos &&
      place_of(key.substr(0, pooler) + "pooler.dense.weight") == places.end())
    return;
  if (key.find(".lora_embedding_") != std::string::npos)
    fail("it has {}, but Oarlock adapts only linear layers", in_quotes(key, '\''));

  // PEFT adds a copy of the embeddings once the head is adapted.
  constexpr std::string_view kWrapped = ".base_layer";
  std::string name = key;
  if (const std::size_t at = name.rfind(kWrapped); at != std::string::npos)
    name.erase(at, kWrapped.size());
  const auto place = place_of(name);
  if (place == places.end()) {
    fail("it has {}, for which its settings name no linear layer of this model",
         in_quotes(key, '\''));
  }
  Tensor own = place->weight().value();
  if (is_transposed_in_files(*place, base)) own = transposed(own);
  if (own.shape() != value.shape() || !same_bytes(own, value.converted(own.dtype()))) {
    fail("its {} differs from the model's own, but 'modules_to_save' does not name that layer",
         in_quotes(key, '\''));
  }
}

/// What says how the model reads its input, and when it stops.
Files travelling_files(const fs::path& model) {
  if (std::error_code absent; !fs::is_directory(model, absent)) return {};
  FolderFiles folder(model);
  decoders::keep_chat_files(folder);
  folder.config("preprocessor_config.json");
  return folder.kept();
}

/// "owner/name" for a model in the hub's cache, which other machines can find too.
std::string portable_name(const std::string& name) {
  for (const fs::path& part : fs::path(name)) {
    if (!part.string().starts_with("models--")) continue;
    std::string id = part.string().substr(std::strlen("models--"));
    if (const std::size_t cut = id.find("--"); cut != std::string::npos) id.replace(cut, 2, "/");
    return id;
  }
  return name;
}

}  // namespace

PeftFolder::PeftFolder(const fs::path& path) : path_(path) {
  with_context(context_of(path), [&] {
    FolderFiles folder = adapter_files(path);
    root_ = folder.root();
    config_ = folder.config(kConfigFile);
    expect_plain_lora(config_);
    const formats::Safetensors file = formats::read_safetensors(root_ / kAdapterFile);
    for (const auto& [key, value] : file.tensors) {
      if (!key.starts_with(kWrapper))
        fail("its key {} does not start with '{}'", in_quotes(key, '\''), kWrapper);
      tensors_[key.substr(std::strlen(kWrapper))] = value;
    }
    metadata_ = recorded_metadata(file.metadata);
    if (file.metadata.contains(kSampleKey)) base_sample_ = file.metadata.at(kSampleKey);
  });
}

std::vector<fs::path> PeftFolder::files() const {
  return {root_ / kConfigFile, root_ / kAdapterFile};
}

nn::Adapter PeftFolder::load_into(const nn::Layer& network, const std::vector<InputSpec>& inputs,
                                  const PeftBase& base) const {
  return with_context(context_of(path_), [&] { return load(network, inputs, base); });
}

nn::Adapter PeftFolder::load(const nn::Layer& network, const std::vector<InputSpec>& inputs,
                             const PeftBase& base) const {
  if (base.is_decoder) expect_same_chat(root_, base.name);
  nn::Adapter adapter{.layers = nn::linear_layers(network, inputs)};
  const ModuleNames module_name = naming_of(tensors_, adapter.layers, base.modules);
  adapter.spec = adapter_in(config_, network, adapter.layers, module_name);

  StateDict left = tensors_;
  StateDict values;
  std::set<std::string> transposes;
  for (const Entry& entry : entries_of(network, adapter, base)) {
    values[entry.name] = take(left, module_name(entry.name), entry.shape);
    if (entry.is_transposed) transposes.insert(entry.name);
  }
  for (const auto& [key, value] : left) expect_idle(key, value, network, base, module_name);
  const BaseMatch match = match_base(base_sample_, adapter, values);
  if (match == BaseMatch::has_it_merged)
    fail("{} has it merged in already, so leave out the adapter, or name its base model",
         base.name);
  if (match == BaseMatch::other) {
    adapter.notes.push_back(fmt::format(
        "the adapter {} was trained on other weights than those of {}", path_.string(), base.name));
  }

  nn::add_adapter(network, adapter);
  write_state(network.named_state(), values, false, transposes);
  return adapter;
}

void save_peft_folder(const nn::Layer& network, const nn::Adapter& adapter, const PeftBase& base,
                      const fs::path& path, const Metadata& metadata) {
  const NamedParameters named = network.named_state();
  std::map<std::string, Parameter> state(named.begin(), named.end());
  formats::Safetensors weights;
  for (const Entry& entry : entries_of(network, adapter, base)) {
    const Tensor value = state.extract(entry.name).mapped().value();
    weights.tensors[kWrapper + base.modules(entry.name)] =
        entry.is_transposed ? transposed(value) : value;
  }
  for (const auto& [name, weight] : state) {
    if (weight.is_weight() && weight.attr().trainable)
      fail("cannot write '{}': '{}' trains too, but is no part of the adapter", path.string(),
           name);
  }

  Json config = config_of(adapter.spec, network, base.modules);
  config["base_model_name_or_path"] = portable_name(base.name);
  config["task_type"] = base.is_decoder ? Json("CAUSAL_LM") : Json();
  config["fan_in_fan_out"] = base.is_decoder && adapter.layers.front().has_inputs_first;
  config["inference_mode"] = true;
  Files files = travelling_files(base.name);
  files[kConfigFile] = json_text(config);
  Names names = {kAdapterFile};
  for (const auto& file : files) names.push_back(file.first);
  weights.metadata = record_of(names, metadata);
  weights.metadata[kSampleKey] = base_sample_of(adapter);

  AtomicFolder folder(path);
  formats::write_safetensors(weights, folder.partial() / kAdapterFile);
  for (const auto& [name, text] : files) write_text(folder.partial() / name, text);
  folder.commit(files_written_to(path, kAdapterFile));
}

void expect_room_for_peft_folder(const fs::path& path) {
  expect_writable_folder(path, kAdapterFile);
}

}  // namespace oarlock::folders

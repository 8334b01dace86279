#include "folders/decoders/chat_settings.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error_context.h"
#include "folders/tokenizer_config.h"

namespace oarlock::folders::decoders {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTemplateFolder = "additional_chat_templates";

Config config_of(const Files& files, const std::string& name) {
  return {json_of(files, name), name};
}

/// Where Transformers generates from: config.json counts only without a generation_config.json.
Config generation_config(const Files& files) {
  return config_of(
      files, files.contains("generation_config.json") ? "generation_config.json" : "config.json");
}

std::map<std::string, std::string> read_templates(const Files& files, const Config& config) {
  std::map<std::string, std::string> templates;
  for (const auto& [name, text] : files) {
    const fs::path path = name;
    if (name == "chat_template.jinja") templates["default"] = text;
    if (path.parent_path() == kTemplateFolder) templates[path.stem().string()] = text;
  }
  if (!templates.empty() || !config.has("chat_template")) return templates;
  const Json& given = config.json().at("chat_template");
  if (given.is_array()) {
    for (const Json& item : given) {
      const Config named(item, "tokenizer_config.json: an item of 'chat_template'");
      templates[named.text("name")] = named.text("template");
    }
  } else if (given.is_object()) {
    const Config named = config.part("chat_template");
    for (const auto& item : given.items()) templates[item.key()] = named.text(item.key());
  } else if (config.is_on("chat_template")) {
    templates["default"] = config.text("chat_template");
  }
  return templates;
}

/// Each key that ends in "_token" names one: as text, or as an object with its options.
void add_named_tokens(const Config& config, std::map<std::string, std::string>& tokens) {
  for (const auto& item : config.json().items()) {
    const std::string& key = item.key();
    if (!key.ends_with("_token")) continue;
    if (item.value().is_string()) tokens[key] = config.text(key);
    if (item.value().is_object()) tokens[key] = config.part(key).text("content");
  }
}

std::map<std::string, std::string> read_special_tokens(const Files& files, const Config& config) {
  std::map<std::string, std::string> tokens;
  add_named_tokens(config, tokens);
  // The versions that write `added_tokens_decoder` do not read the older file.
  if (!config.has("added_tokens_decoder")) {
    add_named_tokens(config_of(files, "special_tokens_map.json"), tokens);
  }
  return tokens;
}

/// Transformers adds the tokens that only tokenizer_config.json lists, and matches each named token
/// as a whole even if tokenizer.json has it only in the vocabulary.
void add_listed_tokens(const Config& config, const std::map<std::string, std::string>& named,
                       Json& file) {
  Json& added = file["added_tokens"];
  if (added.is_null()) added = Json::array();
  // The tokenizer refuses these, with a better message.
  if (!added.is_array() || !file["model"].is_object()) return;
  std::set<Json> known;
  for (const Json& token : added) {
    if (token.contains("content")) known.insert(token["content"]);
  }
  const auto add = [&](const Json& id, const std::string& content, const Config& options) {
    if (!known.insert(content).second) return;
    Json token = {{"id", id}, {"content", content}, {"special", options.flag("special", true)}};
    for (const char* key : {"single_word", "lstrip", "rstrip", "normalized"}) {
      token[key] = options.flag(key, false);
    }
    added.push_back(token);
  };
  const Config listed = config.part("added_tokens_decoder");
  std::map<std::int64_t, Config> by_id;
  for (const auto& item : listed.json().items()) {
    const std::string& key = item.key();
    std::int64_t id = -1;
    std::from_chars(key.data(), key.data() + key.size(), id);
    if (id < 0) listed.refuse(key, "each key must be a token's id");
    by_id[id] = listed.part(key);
  }
  for (const auto& [id, options] : by_id) add(id, options.text("content"), options);
  const Json& vocabulary = file["model"]["vocab"];
  for (const auto& item : named) {
    if (vocabulary.contains(item.second)) add(vocabulary[item.second], item.second, {});
  }
}

io::Tokenizer read_tokenizer(const Files& files, const Config& config,
                             const std::map<std::string, std::string>& named) {
  if (!files.contains("tokenizer.json")) {
    fail("it has no tokenizer.json. In Transformers, the tokenizer's save_pretrained writes one");
  }
  Json file = json_of(files, "tokenizer.json");
  configure_tokenizer(config, file);
  add_listed_tokens(config, named, file);
  return with_context("tokenizer.json", [&] { return io::Tokenizer::from_json(file.dump()); });
}

/// One id or a list. A config often keeps its family's default although the vocabulary is another,
/// so ids that the model lacks are left out.
Ints ids_in(const Config& config, const std::string& key, std::int64_t vocabulary) {
  Ints ids;
  if (!config.has(key) || config.json().at(key).empty()) return ids;
  for (const double id : config.numbers(key, {})) {
    if (id >= 0 && id < static_cast<double>(vocabulary)) ids.push_back(std::llround(id));
  }
  return ids;
}

/// A tokenizer's class may have these tokens by default, which the model's config then repeats.
void name_tokens_by_id(const Config& config, const Config& model, std::int64_t vocabulary,
                       io::ChatSettings& chat) {
  if (is_plain_tokenizer(config)) return;
  for (const std::string name : {"bos_token", "eos_token"}) {
    const Ints ids = ids_in(model, name + "_id", vocabulary);
    if (ids.empty() || config.is_null(name)) continue;
    if (const auto token = chat.tokenizer.id_to_token(ids.front())) {
      chat.special_tokens.emplace(name, *token);
    }
  }
}

Ints read_stop_ids(const Files& files, const Config& model, std::int64_t vocabulary,
                   const io::ChatSettings& chat) {
  Ints ids;
  if (chat.special_tokens.contains("eos_token")) {
    const auto id = chat.tokenizer.token_to_id(chat.special_tokens.at("eos_token"));
    if (id && *id < vocabulary) ids.push_back(*id);
  }
  const Config generation = generation_config(files);
  const char* key = "eos_token_id";
  for (const std::int64_t id : ids_in(generation.has(key) ? generation : model, key, vocabulary)) {
    if (std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
  if (ids.empty()) {
    fail("it names no token that ends a text: give tokenizer_config.json an 'eos_token'");
  }
  return ids;
}

}  // namespace

void keep_chat_files(FolderFiles& folder) {
  keep_tokenizer_companions(folder);
  for (const char* name : {"tokenizer.json", "chat_template.jinja"}) {
    if (folder.has(name)) folder.text(name);
  }
  folder.config("tokenizer_config.json");
  folder.config("generation_config.json");
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder.root() / kTemplateFolder, absent)) {
    const fs::path name = entry.path().filename();
    if (name.extension() == ".jinja") folder.text((kTemplateFolder / name).string());
  }
}

io::ChatSettings read_chat_settings(const Files& files, std::int64_t vocabulary) {
  const Config config = config_of(files, "tokenizer_config.json");
  const Config model = config_of(files, "config.json");
  const auto named = read_special_tokens(files, config);
  io::ChatSettings chat{.tokenizer = read_tokenizer(files, config, named),
                        .templates = read_templates(files, config),
                        .special_tokens = named};
  name_tokens_by_id(config, model, vocabulary, chat);
  chat.stop_ids = read_stop_ids(files, model, vocabulary, chat);
  return chat;
}

SamplingDefaults read_sampling(const Files& files) {
  const Config config = generation_config(files);
  const bool samples = config.flag("do_sample", false);
  const double temperature = config.numbers("temperature", {1}).front();
  if (temperature < 0) config.refuse("temperature", "it cannot be negative");
  SamplingDefaults sampling{.temperature = samples ? temperature : 0,
                            .top_k = config.integer("top_k", samples ? 50 : 0, -1, kLargestSize),
                            .top_p = config.probability("top_p", 1),
                            .repetition_penalty = config.positive("repetition_penalty", 1)};
  // Some servers write -1 for no limit.
  sampling.top_k = std::max<std::int64_t>(sampling.top_k, 0);
  for (const char* key :
       {"bad_words_ids", "begin_suppress_tokens", "epsilon_cutoff", "eta_cutoff",
        "exponential_decay_length_penalty", "forced_bos_token_id", "forced_eos_token_id",
        "min_length", "min_new_tokens", "min_p", "no_repeat_ngram_size", "penalty_alpha",
        "sequence_bias", "stop_strings", "suppress_tokens", "top_h"}) {
    if (config.is_on(key)) sampling.not_built.emplace_back(key);
  }
  for (const char* key : {"guidance_scale", "num_beams", "typical_p"}) {
    if (config.has(key) && config.json().at(key) != 1) sampling.not_built.emplace_back(key);
  }
  return sampling;
}

}  // namespace oarlock::folders::decoders

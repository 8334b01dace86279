// A folder's tokenizer as Transformers sets it up: tokenizer.json, or else BERT's vocab.txt, with
// the settings of tokenizer_config.json over it.

#include "folders/tokenizer_config.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/error_context.h"
#include "folders/description.h"

namespace oarlock::folders {
namespace {

/// Oarlock needs none of these, but the libraries that load a folder that it wrote may.
constexpr std::array kCompanions = {
    "special_tokens_map.json", "added_tokens.json", "vocab.txt", "vocab.json", "merges.txt",
    "sentencepiece.bpe.model", "tokenizer.model"};

Json vocabulary_of(const std::string& text) {
  Json vocabulary = Json::object();
  std::istringstream lines(text);
  std::string token;
  for (std::int64_t id = 0; std::getline(lines, token); ++id) {
    if (token.ends_with('\r')) token.pop_back();
    vocabulary[token] = id;
  }
  return vocabulary;
}

/// The tokenizer.json that Transformers makes of a vocab.txt.
Json bert_tokenizer(FolderFiles& folder, const Config& config) {
  config.choice("tokenizer_class", {"BertTokenizer", "BertTokenizerFast", "DistilBertTokenizer",
                                    "DistilBertTokenizerFast"});
  config.expect_off({"additional_special_tokens", "extra_special_tokens"});
  if (!folder.config("added_tokens.json").json().empty()) {
    fail("added_tokens.json needs a tokenizer.json, which Transformers' save_pretrained writes");
  }
  Json file = Json::parse(R"({
    "normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true,
                   "strip_accents": null, "lowercase": true},
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "post_processor": {"type": "BertProcessing"},
    "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
    "model": {"type": "WordPiece", "continuing_subword_prefix": "##",
              "max_input_chars_per_word": 100}})");
  const Json& vocabulary = file["model"]["vocab"] = vocabulary_of(folder.text("vocab.txt"));
  const auto add_special = [&](const std::string& key, const std::string& usual) {
    const bool has_options = config.has(key) && config.json().at(key).is_object();
    const std::string token =
        has_options ? config.part(key).text("content") : config.text(key, usual);
    if (!vocabulary.contains(token)) config.refuse(key, "vocab.txt lacks " + token);
    file["added_tokens"].push_back({{"id", vocabulary.at(token)},
                                    {"content", token},
                                    {"single_word", false},
                                    {"lstrip", false},
                                    {"rstrip", false},
                                    {"normalized", false},
                                    {"special", true}});
    return Json::array({token, vocabulary.at(token)});
  };
  add_special("pad_token", "[PAD]");
  add_special("mask_token", "[MASK]");
  file["model"]["unk_token"] = add_special("unk_token", "[UNK]").front();
  file["post_processor"]["cls"] = add_special("cls_token", "[CLS]");
  file["post_processor"]["sep"] = add_special("sep_token", "[SEP]");
  return file;
}

/// A setting of tokenizer_config.json that replaces one in a step of tokenizer.json.
struct Override {
  const char* key;
  const char* step;
  const char* type;
  const char* field;
};

constexpr auto kOverrides = std::to_array<Override>({
    {"do_lower_case", "normalizer", "BertNormalizer", "lowercase"},
    {"strip_accents", "normalizer", "BertNormalizer", "strip_accents"},
    {"tokenize_chinese_chars", "normalizer", "BertNormalizer", "handle_chinese_chars"},
    {"add_prefix_space", "pre_tokenizer", "ByteLevel", "add_prefix_space"},
});

void apply_overrides(const Config& config, Json& file) {
  if (is_plain_tokenizer(config)) return;
  for (const Override& setting : kOverrides) {
    Json& step = file[setting.step];
    if (config.has(setting.key) && step.is_object() && step["type"] == setting.type) {
      step[setting.field] = config.flag(setting.key, false);
    }
  }
}

void lowercase_first(Json& normalizer) {
  Json steps = Json::array({{{"type", "Lowercase"}}});
  if (!normalizer.is_null()) steps.push_back(normalizer);
  normalizer = {{"type", "Sequence"}, {"normalizers", steps}};
}

std::int64_t length_in(const Config& config, std::int64_t max_positions) {
  const auto most = static_cast<double>(max_positions);
  // Without a limit, Transformers writes a number far beyond int64.
  const double length = config.positive("model_max_length", config.positive("max_len", most));
  return static_cast<std::int64_t>(std::clamp(length, 1.0, most));
}

}  // namespace

bool is_plain_tokenizer(const Config& config) {
  const std::string type = config.text("tokenizer_class");
  return type == "PreTrainedTokenizerFast" || type == "TokenizersBackend";
}

void keep_tokenizer_companions(FolderFiles& folder) {
  for (const char* name : kCompanions) {
    if (folder.has(name)) folder.text(name);
  }
}

void configure_tokenizer(const Config& config, Json& file) {
  if (!file.is_object()) fail("tokenizer.json must be a JSON object");
  config.expect_off({"auto_map", "split_special_tokens"});
  apply_overrides(config, file);
  // What tokenizer.json says of these is only what was last asked of it, and Transformers resets
  // it.
  file["padding"] = file["truncation"] = nullptr;
}

std::optional<io::Tokenizer> read_tokenizer(FolderFiles& folder, std::int64_t max_positions,
                                            const TextOverrides& overrides) {
  const Config config = folder.config("tokenizer_config.json");
  keep_tokenizer_companions(folder);
  const std::string name = folder.has("tokenizer.json") ? "tokenizer.json" : "vocab.txt";
  if (!folder.has(name)) return {};
  // An encoder's positions and its first token count from the left.
  config.choice("padding_side", {"right"});

  Json file =
      name == "vocab.txt" ? bert_tokenizer(folder, config) : parse_json(folder.text(name), name);
  configure_tokenizer(config, file);
  if (overrides.lowercase) lowercase_first(file["normalizer"]);
  const bool keeps_end = config.choice("truncation_side", {"right", "left"}) == "left";
  const std::int64_t length = overrides.max_length.value_or(length_in(config, max_positions));
  file["truncation"] = {{"max_length", std::min(length, max_positions)},
                        {"direction", keeps_end ? "Left" : "Right"},
                        {"strategy", "LongestFirst"},
                        {"stride", 0}};
  return with_context(name, [&] { return io::Tokenizer::from_json(json_text(file)); });
}

}  // namespace oarlock::folders

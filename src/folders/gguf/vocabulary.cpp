// GGUF holds a tokenizer's tokens, but not its steps: it names one of the pipelines that llama.cpp
// has built in. Those are byte-level BPE with a few ways to split words, and SentencePiece's BPE.

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/error.h"
#include "base/joined.h"
#include "base/text.h"
#include "folders/gguf/gguf.h"

namespace oarlock::folders::gguf {
namespace {

using formats::GgufMetadata;

enum TokenType : std::uint8_t {
  kNormal = 1,
  kUnknown = 2,
  kControl = 3,
  kUserDefined = 4,
  kUnused = 5,
  kByte = 6
};

/// SentencePiece's mark for a space.
constexpr std::string_view kSpace = "▁";

[[noreturn]] void refuse(const std::string& what) {
  fail("GGUF cannot express its tokenizer: llama.cpp has no {}. Export a folder instead", what);
}

/// A step of tokenizer.json as its type and the settings that change the tokens.
std::string describe_step(const Config& step) {
  const std::string type = step.text("type");
  const Config pattern = step.part("pattern");
  const std::string matched = pattern.text("Regex", pattern.text("String"));
  const auto flag = [&](const char* key, bool usual) {
    return step.flag(key, usual) ? " " + std::string(key) : "";
  };
  if (type == "ByteLevel") return type + flag("add_prefix_space", true) + flag("use_regex", true);
  if (type == "Digits") return type + flag("individual_digits", false);
  if (type == "Prepend") return type + " " + step.text("prepend");
  if (type == "Replace") return fmt::format("{} '{}' {}", type, matched, step.text("content"));
  if (type == "Split") {
    return fmt::format("{} {}{} '{}'", type, step.text("behavior"), flag("invert", false), matched);
  }
  if (type == "Metaspace") {
    const std::string scheme =
        step.flag("add_prefix_space", true) ? step.text("prepend_scheme", "always") : "never";
    return fmt::format("{} {} {}{}", type, step.text("replacement"), scheme, flag("split", true));
  }
  return type;
}

void add_steps(const Config& step, Names& steps) {
  if (step.text("type") != "Sequence") {
    if (step.has("type")) steps.push_back(describe_step(step));
    return;
  }
  for (const char* key : {"normalizers", "pretokenizers"}) {
    if (!step.has(key)) continue;
    for (const Json& part : step.json().at(key)) add_steps({part, "tokenizer.json"}, steps);
  }
}

/// All that happens to a text before its pieces are merged.
std::string describe_pipeline(const Config& file, Names& notes) {
  Names steps;
  add_steps(file.part("normalizer"), steps);
  // Typed text nearly always has its characters composed already.
  if (std::erase(steps, "NFC") > 0) {
    notes.emplace_back(
        "llama.cpp does not apply the tokenizer's NFC, so a letter with a separate combining "
        "accent gets other tokens there");
  }
  add_steps(file.part("pre_tokenizer"), steps);
  if (file.part("model").flag("ignore_merges", false)) steps.emplace_back("ignore_merges");
  return joined(steps);
}

std::string split_then_bytes(const std::string& words) {
  return "Split Isolated '" + words + R"(|\s*[\r\n]+|\s+(?!\S)|\s+', ByteLevel)";
}

/// By pipeline, what `tokenizer.ggml.pre` calls it.
std::map<std::string, std::string> byte_level_pipelines() {
  const auto with_digits = [](const std::string& digits) {
    return split_then_bytes(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|)" + digits +
                            R"(| ?[^\s\p{L}\p{N}]+[\r\n]*)");
  };
  const std::string lead = R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  const std::string tekken = split_then_bytes(lead + "*" + lower + "+|" + lead + "+" + lower +
                                              R"(*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*)");
  return {{"ByteLevel use_regex", "gpt-2"},
          {"Digits individual_digits, ByteLevel use_regex", "smollm"},
          {with_digits(R"(\p{N})"), "qwen2"},
          {with_digits(R"(\p{N}{1,3})"), "smaug-bpe"},
          {with_digits(R"(\p{N}{1,3})") + ", ignore_merges", "llama-bpe"},
          {tekken + ", ignore_merges", "tekken"}};
}

/// By pipeline, whether llama.cpp should put a space before a text and after each special token.
std::map<std::string, bool> sentencepiece_pipelines(bool has_template) {
  return {{"Prepend ▁, Replace ' ' ▁", true},
          {"Replace ' ' ▁", false},
          {"Replace ' ' ▁, Split MergedWithPrevious ' '", false},
          {"Metaspace ▁ always", true},
          {"Metaspace ▁ never", false},
          // It cannot do the one without the other. A chat starts with a special token.
          {"Metaspace ▁ first", !has_template}};
}

struct Vocabulary {
  Names tokens;
  std::vector<std::int32_t> types;
  /// In the order in which they apply.
  std::vector<std::pair<std::string, std::string>> merges;
};

/// Tokens that the model has no row for are left out, and rows without a token get a stand-in.
Vocabulary read_vocabulary(const Json& file, const io::Tokenizer& tokenizer, std::int64_t size) {
  Vocabulary vocabulary;
  for (std::int64_t id = 0; id < size; ++id) {
    const auto token = tokenizer.id_to_token(id);
    vocabulary.tokens.push_back(token.value_or(fmt::format("[PAD{}]", id)));
    vocabulary.types.push_back(token ? kNormal : kUnused);
  }
  for (const Json& item : file.value("added_tokens", Json::array())) {
    const Config token(item, "tokenizer.json");
    const std::string content = token.text("content");
    const auto id = tokenizer.token_to_id(content);
    if (!id || *id >= size) continue;
    for (const char* key : {"lstrip", "rstrip", "single_word"}) {
      if (token.is_on(key)) refuse(fmt::format("'{}', which {} has", key, in_quotes(content)));
    }
    vocabulary.types[*id] = token.flag("special", false) ? kControl : kUserDefined;
  }
  for (const Json& merge : file.at("model").value("merges", Json::array())) {
    if (merge.is_array()) {
      vocabulary.merges.emplace_back(merge.at(0), merge.at(1));
    } else if (const auto text = merge.get<std::string>(); !text.starts_with("#version")) {
      const std::size_t space = text.find(' ');
      vocabulary.merges.emplace_back(text.substr(0, space), text.substr(space + 1));
    }
  }
  return vocabulary;
}

void add_byte_level(const std::string& name, const Vocabulary& vocabulary, GgufMetadata& keys) {
  Names merges;
  for (const auto& [left, right] : vocabulary.merges) merges.push_back(left + " " + right);
  keys["tokenizer.ggml.model"] = std::string("gpt2");
  keys["tokenizer.ggml.pre"] = name;
  keys["tokenizer.ggml.merges"] = merges;
}

bool is_two_tokens(const std::string& text, const io::Tokenizer& tokenizer) {
  for (std::size_t cut = 1; cut < text.size(); ++cut) {
    if (tokenizer.token_to_id(text.substr(0, cut)) && tokenizer.token_to_id(text.substr(cut))) {
      return true;
    }
  }
  return false;
}

/// SentencePiece has no merges: it joins the neighbours that make the token of the highest score.
std::vector<float> scores_of(const io::Tokenizer& tokenizer, Vocabulary& vocabulary) {
  std::unordered_map<std::string, std::size_t> ranks;
  for (const auto& [left, right] : vocabulary.merges) ranks.emplace(left + right, ranks.size());
  std::vector<float> scores;
  for (std::size_t id = 0; id < vocabulary.tokens.size(); ++id) {
    const std::string& token = vocabulary.tokens[id];
    std::int32_t& type = vocabulary.types[id];
    const auto rank = ranks.find(token);
    const bool is_merged = rank != ranks.end();
    if (!is_merged && type == kNormal && is_two_tokens(token, tokenizer)) {
      refuse("way to keep apart the halves of " + in_quotes(token) + ", which no merge joins");
    }
    // Gemma adds its runs of spaces as tokens. llama.cpp would print their marks as they are.
    if (type == kUserDefined && is_merged && token.starts_with(kSpace)) type = kNormal;
    scores.push_back(-static_cast<float>(is_merged ? rank->second : ranks.size()));
  }
  return scores;
}

void add_sentencepiece(const Config& model, const io::Tokenizer& tokenizer, Vocabulary& vocabulary,
                       GgufMetadata& keys) {
  if (!model.flag("byte_fallback", false)) refuse("SentencePiece without 'byte_fallback'");
  const auto mark = [&](const std::string& token, TokenType type) {
    const auto id = tokenizer.token_to_id(token);
    const bool is_there = id && *id < std::ssize(vocabulary.types);
    if (is_there) vocabulary.types[*id] = type;
    return is_there ? id : std::nullopt;
  };
  for (int byte = 0; byte < 256; ++byte) {
    const std::string token = fmt::format("<0x{:02X}>", byte);
    if (!mark(token, kByte) && !tokenizer.token_to_id({static_cast<char>(byte)})) {
      refuse("SentencePiece without the token " + token);
    }
  }
  if (const auto unknown = mark(model.text("unk_token"), kUnknown)) {
    keys["tokenizer.ggml.unknown_token_id"] = static_cast<std::uint32_t>(*unknown);
  }
  keys["tokenizer.ggml.model"] = std::string("llama");
  keys["tokenizer.ggml.pre"] = std::string("default");
  keys["tokenizer.ggml.scores"] = scores_of(tokenizer, vocabulary);
}

/// The tokens that llama.cpp should put around a prompt.
struct Wrapping {
  Ints before;
  Ints after;
};

Wrapping wrapping_of(const io::ChatFormat& chat) {
  const io::Encoding sample = chat.settings().tokenizer.encode("a");
  Wrapping wrapping;
  Ints* side = &wrapping.before;
  for (std::size_t i = 0; i < sample.ids.size(); ++i) {
    if (sample.offsets[i] == io::Offsets{}) {
      side->push_back(sample.ids[i]);
    } else {
      side = &wrapping.after;
    }
  }
  if (!chat.settings().templates.contains("default")) return wrapping;
  // A chat has only the tokens that its template writes. llama.cpp never doubles a begin token.
  wrapping.after.clear();
  if (wrapping.before.empty()) return wrapping;
  const Ints prompt = chat.prompt({{"user", "a"}});
  if (prompt.empty() || prompt.front() != wrapping.before.front()) wrapping.before.clear();
  return wrapping;
}

void add_special_tokens(const io::ChatFormat& chat, std::int64_t size, GgufMetadata& keys) {
  const io::ChatSettings& settings = chat.settings();
  const Ints& stops = settings.stop_ids;
  const auto set = [&](const std::string& role, std::int64_t id) {
    if (id < size) keys["tokenizer.ggml." + role + "_token_id"] = static_cast<std::uint32_t>(id);
  };
  const auto set_named = [&](const std::string& role, const std::string& name) {
    if (!settings.special_tokens.contains(name)) return;
    if (const auto id = settings.tokenizer.token_to_id(settings.special_tokens.at(name))) {
      set(role, *id);
    }
  };
  // Each of these ends generation.
  constexpr std::array kStopRoles = {"eos", "eot", "eom"};
  if (stops.size() > kStopRoles.size())
    refuse(fmt::format("room for {} stop tokens", stops.size()));
  for (std::size_t i = 0; i < stops.size(); ++i) set(kStopRoles[i], stops[i]);
  // Without a begin token, llama.cpp would take an ordinary one for it.
  set("bos", stops.front());
  set_named("bos", "bos_token");
  set_named("padding", "pad_token");

  const auto [before, after] = wrapping_of(chat);
  if (before.size() > 1 || !(after.empty() || after == Ints{stops.front()})) {
    refuse("post_processor that adds more than a begin token and the end token");
  }
  if (!before.empty()) set("bos", before.front());
  keys["tokenizer.ggml.add_bos_token"] = !before.empty();
  keys["tokenizer.ggml.add_eos_token"] = !after.empty();
}

void add_templates(const io::ChatSettings& settings, GgufMetadata& keys) {
  Names others;
  for (const auto& [name, text] : settings.templates) {
    if (name != "default") others.push_back(name);
    keys["tokenizer.chat_template" + (name == "default" ? "" : "." + name)] = text;
  }
  if (!others.empty()) keys["tokenizer.chat_templates"] = others;
}

}  // namespace

GgufMetadata vocabulary_keys(const io::ChatFormat& chat, std::int64_t vocabulary_size,
                             Names& notes) {
  const io::ChatSettings& settings = chat.settings();
  const Config file(parse_json(settings.tokenizer.to_json(), "tokenizer.json"), "tokenizer.json");
  const Config model = file.part("model");
  const std::string type = model.text("type", model.has("merges") ? "BPE" : "such");
  if (type != "BPE") refuse(type + " model for a decoder");
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    if (model.is_on(key)) refuse(in_quotes(key, '\''));
  }

  Vocabulary vocabulary = read_vocabulary(file.json(), settings.tokenizer, vocabulary_size);
  const std::string pipeline = describe_pipeline(file, notes);
  const auto byte_level = byte_level_pipelines();
  const auto sentencepiece = sentencepiece_pipelines(!settings.templates.empty());
  GgufMetadata keys;
  if (byte_level.contains(pipeline)) {
    add_byte_level(byte_level.at(pipeline), vocabulary, keys);
  } else if (sentencepiece.contains(pipeline)) {
    add_sentencepiece(model, settings.tokenizer, vocabulary, keys);
    keys["tokenizer.ggml.add_space_prefix"] = sentencepiece.at(pipeline);
    if (pipeline.ends_with(" first")) {
      notes.push_back(fmt::format(
          "llama.cpp cannot put a space only at the start of a text, so {} gets other tokens there",
          sentencepiece.at(pipeline) ? "text after a special token"
                                     : "a text that starts with no special token"));
    }
  } else {
    refuse("normalizer and pre_tokenizer like these: " + (pipeline.empty() ? "none" : pipeline));
  }
  keys["tokenizer.ggml.tokens"] = std::move(vocabulary.tokens);
  keys["tokenizer.ggml.token_type"] = std::move(vocabulary.types);
  add_special_tokens(chat, vocabulary_size, keys);
  add_templates(settings, keys);
  return keys;
}

}  // namespace oarlock::folders::gguf

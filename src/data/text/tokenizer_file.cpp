// Reads tokenizer.json. A part that is not understood is refused, since it would change the ids.

#include <algorithm>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error_context.h"
#include "data/encoding.h"
#include "data/input_file.h"
#include "data/text/tokenizer_rules.h"
#include "data/unicode.h"
#include "formats/limits.h"

namespace oarlock::io {
namespace {

using Json = nlohmann::json;
using Rules = TokenizerRules;
using Kind = Rules::Kind;
using namespace characters;

constexpr std::size_t kLargestFile = 128U << 20U;
/// In characters. Cutting a word into pieces takes time by the square of it.
constexpr std::size_t kLongestToken = 1024;
/// Steps of a sequence, pieces of a template, ids of a special token, characters of a replacement.
constexpr std::size_t kLongestList = 64;

void check_size(std::size_t size, std::size_t limit, const char* what) {
  if (size > limit) fail("it has {} {}; the limit is {}", size, what, limit);
}

const Json& part(const Json& object, const char* key) {
  static const Json none;
  return object.contains(key) ? object.at(key) : none;
}

bool flag(const Json& object, const char* key, bool otherwise = false) {
  return part(object, key).is_null() ? otherwise : object.at(key).get<bool>();
}

Text text_of(const Json& string) { return decode(string.get<std::string>()); }

std::int64_t count_of(const Json& number) {
  if (!number.is_number_unsigned() || number.get<std::uint64_t>() > UINT32_MAX) {
    fail("{} stands where an id or a count belongs", excerpt(number.dump()));
  }
  return number.get<std::int64_t>();
}

/// The steps of a normalizer, a pre-tokenizer or a post-processor, out of their sequences.
std::vector<const Json*> steps_of(const Json& whole, const char* list) {
  std::vector<const Json*> steps;
  for (std::vector pending = {&whole}; !pending.empty();) {
    const Json& step = *pending.back();
    pending.pop_back();
    if (step.is_null()) continue;
    if (step.at("type") != "Sequence") {
      steps.push_back(&step);
      continue;
    }
    const Json& inner = step.at(list);
    for (std::size_t i = inner.size(); i-- > 0;) pending.push_back(&inner.at(i));
  }
  check_size(steps.size(), kLongestList, "steps in a sequence");
  return steps;
}

Text without(Text text, bool (*unwanted)(char32_t)) {
  std::erase_if(text, unwanted);
  return text;
}

Text cleaned(Text text) {
  std::erase_if(text, is_control);
  std::ranges::replace_if(text, is_space, U' ');
  return text;
}

Text with_spaced_ideographs(TextView text) {
  Text spaced;
  for (const char32_t c : text) spaced += is_ideograph(c) ? Text{U' ', c, U' '} : Text{c};
  return spaced;
}

Text without_accents(TextView text) {
  return without(normal_form(text, Form::nfd), is_nonspacing_mark);
}

Text stripped(TextView text, bool left, bool right) {
  while (left && !text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (right && !text.empty() && is_space(text.back())) text.remove_suffix(1);
  return Text(text);
}

Text replaced(TextView text, const Text& pattern, const Text& content) {
  Text result;
  for (std::size_t at = 0; (at = text.find(pattern)) != Text::npos;) {
    result.append(text.substr(0, at)).append(content);
    text.remove_prefix(at + pattern.size());
  }
  return result.append(text);
}

void read_normalizer(const Json& step, Rules& rules) {
  const std::map<std::string, Form> forms = {
      {"NFD", Form::nfd}, {"NFC", Form::nfc}, {"NFKD", Form::nfkd}, {"NFKC", Form::nfkc}};
  const std::string type = step.at("type");
  auto& steps = rules.normalizers;
  if (type == "BertNormalizer") {
    const bool lower = flag(step, "lowercase", true);
    if (flag(step, "clean_text", true)) steps.emplace_back(cleaned);
    if (flag(step, "handle_chinese_chars", true)) steps.emplace_back(with_spaced_ideographs);
    if (flag(step, "strip_accents", lower)) steps.emplace_back(without_accents);
    if (lower) steps.emplace_back(lower_case);
  } else if (forms.contains(type)) {
    steps.emplace_back([form = forms.at(type)](TextView text) { return normal_form(text, form); });
  } else if (type == "Lowercase") {
    steps.emplace_back(lower_case);
  } else if (type == "StripAccents") {
    steps.emplace_back([](Text text) { return without(std::move(text), is_mark); });
  } else if (type == "Strip") {
    steps.emplace_back([left = flag(step, "strip_left"), right = flag(step, "strip_right")](
                           TextView text) { return stripped(text, left, right); });
  } else if (type == "Replace") {
    const Json& plain = part(step.at("pattern"), "String");
    if (plain.is_null() || text_of(plain).empty()) {
      fail("the normalizer 'Replace' is supported for plain strings, not for regular expressions");
    }
    check_size(text_of(step.at("content")).size(), kLongestList, "characters in a replacement");
    steps.emplace_back([pattern = text_of(plain), content = text_of(step.at("content"))](
                           TextView text) { return replaced(text, pattern, content); });
  } else {
    fail("the normalizer {} is not supported", excerpt(type));
  }
}

Kind at_spaces(char32_t c) { return is_space(c) ? Kind::dropped : Kind::letter; }
Kind at_punctuation(char32_t c) { return is_punctuation(c) ? Kind::alone : Kind::letter; }
Kind at_word_ends(char32_t c) { return is_word_part(c) ? Kind::letter : Kind::other; }
Kind at_digits(char32_t c) { return is_numeric(c) ? Kind::alone : Kind::letter; }
Kind at_numbers(char32_t c) { return is_numeric(c) ? Kind::other : Kind::letter; }

void read_pre_tokenizer(const Json& step, Rules& rules) {
  const std::string type = step.at("type");
  auto& steps = rules.splitters;
  if (type == "BertPreTokenizer") {
    steps.insert(steps.end(), {at_spaces, at_punctuation});
  } else if (type == "Whitespace") {
    steps.insert(steps.end(), {at_spaces, at_word_ends});
  } else if (type == "WhitespaceSplit") {
    steps.push_back(at_spaces);
  } else if (type == "Punctuation" && step.value("behavior", "Isolated") == "Isolated") {
    steps.push_back(at_punctuation);
  } else if (type == "Digits") {
    steps.push_back(flag(step, "individual_digits") ? at_digits : at_numbers);
  } else {
    fail("the pre-tokenizer {} is not supported", excerpt(step.dump()));
  }
}

void read_model(const Json& model, Rules& rules) {
  // Old files do not name their model.
  const char* apparent = model.contains("merges")                      ? "BPE"
                         : part(model, "vocab").is_array()             ? "Unigram"
                         : model.contains("continuing_subword_prefix") ? "WordPiece"
                                                                       : "WordLevel";
  const std::string type = model.value("type", apparent);
  if (type != "WordPiece") fail("its model is {}, and only WordPiece is supported", excerpt(type));
  for (const auto& [token, id] : model.at("vocab").items()) {
    const Text text = decode(token);
    rules.vocabulary[text] = count_of(id);
    rules.longest_token = std::max(rules.longest_token, text.size());
  }
  rules.continuation = text_of(model.at("continuing_subword_prefix"));
  check_size(std::max(rules.longest_token, rules.continuation.size()), kLongestToken,
             "characters in a token");
  rules.longest_word = count_of(model.at("max_input_chars_per_word"));
  const Text unknown = text_of(model.at("unk_token"));
  if (!rules.vocabulary.contains(unknown)) {
    fail("its vocabulary lacks the unk_token {}", model.at("unk_token").dump());
  }
  rules.unknown_id = rules.vocabulary.at(unknown);
}

void read_added_token(const Json& entry, Rules& rules) {
  const Text content = text_of(entry.at("content"));
  const bool normalized = flag(entry, "normalized");
  const Rules::AddedToken token{.content = normalized ? rules.normalized(content) : content,
                                .id = rules.vocabulary.contains(content)
                                          ? rules.vocabulary.at(content)
                                          : count_of(entry.at("id")),
                                .single_word = flag(entry, "single_word"),
                                .lstrip = flag(entry, "lstrip"),
                                .rstrip = flag(entry, "rstrip")};
  rules.added_ids[content] = token.id;
  if (token.content.empty()) return;
  (normalized ? rules.normalized_tokens : rules.raw_tokens)[token.content.front()].push_back(token);
}

void read_added_tokens(const Json& entries, Rules& rules) {
  for (const Json& entry : entries) read_added_token(entry, rules);
  for (Rules::AddedTokens* tokens : {&rules.raw_tokens, &rules.normalized_tokens}) {
    for (auto& [first, alike] : *tokens) {
      std::ranges::stable_sort(alike, std::greater(),
                               [](const auto& token) { return token.content.size(); });
    }
  }
}

Rules::Template template_of(const Json& step, const std::string& which) {
  Rules::Template pieces;
  check_size(step.at(which).size(), kLongestList, "pieces in a template");
  for (const Json& entry : step.at(which)) {
    const bool special = entry.contains("SpecialToken");
    const Json& fields = entry.at(special ? "SpecialToken" : "Sequence");
    const std::string name = fields.at("id");
    Rules::Piece piece{.type_id = count_of(fields.at("type_id"))};
    if (special) {
      for (const Json& id : step.at("special_tokens").at(name).at("ids")) {
        piece.ids.push_back(count_of(id));
      }
      check_size(piece.ids.size(), kLongestList, "ids for a special token");
    } else if (name == "A" || (name == "B" && which == "pair")) {
      piece.text = name == "A" ? 0 : 1;
      // Truncation counts each text once.
      if (std::ranges::count(pieces, piece.text, &Rules::Piece::text) > 0) {
        fail("the template '{}' has the sequence {} twice", which, name);
      }
    } else {
      fail("the template '{}' has no sequence {}", which, excerpt(name));
    }
    pieces.push_back(piece);
  }
  return pieces;
}

void read_post_processor(const Json& step, Rules& rules) {
  const std::string type = step.at("type");
  if (type == "TemplateProcessing") {
    rules.single = template_of(step, "single");
    rules.pair = template_of(step, "pair");
    return;
  }
  if (type != "BertProcessing" && type != "RobertaProcessing") {
    fail("the post-processor {} is not supported", excerpt(type));
  }
  const Ints cls = {count_of(step.at("cls").at(1))};
  const Ints sep = {count_of(step.at("sep").at(1))};
  rules.pair = rules.single = {{.ids = cls}, {.text = 0}, {.ids = sep}};
  const std::int64_t second = type == "BertProcessing" ? 1 : 0;
  if (type == "RobertaProcessing") rules.pair.push_back({.ids = sep});
  rules.pair.push_back({.text = 1, .type_id = second});
  rules.pair.push_back({.ids = sep, .type_id = second});
}

void read_lengths(const Json& file, Rules& rules) {
  if (const Json& truncation = part(file, "truncation"); !truncation.is_null()) {
    rules.max_length = count_of(truncation.at("max_length"));
    rules.keeps_end = truncation.value("direction", "Right") == "Left";
    const std::string strategy = truncation.value("strategy", "LongestFirst");
    if (strategy == "OnlyFirst" || strategy == "OnlySecond") {
      rules.shortened = strategy == "OnlyFirst" ? 0 : 1;
    } else if (strategy != "LongestFirst") {
      fail("the truncation {} is not supported", excerpt(strategy));
    }
  }
  for (const char32_t* usual : {U"<pad>", U"[PAD]"}) {
    if (rules.vocabulary.contains(usual)) rules.pad_id = rules.vocabulary.at(usual);
    if (rules.added_ids.contains(usual)) rules.pad_id = rules.added_ids.at(usual);
  }
  const Json& padding = part(file, "padding");
  if (!padding.is_null()) rules.pad_id = count_of(padding.at("pad_id"));
}

Rules rules_of(std::string_view text) {
  check_size(text.size(), kLargestFile, "bytes");
  formats::check_json_nesting(text);
  const Json file = Json::parse(text);
  if (!part(file, "model").is_object()) fail("it has no model, so it is no tokenizer.json");
  Rules rules;
  read_model(file.at("model"), rules);
  for (const Json* step : steps_of(part(file, "normalizer"), "normalizers")) {
    read_normalizer(*step, rules);
  }
  for (const Json* step : steps_of(part(file, "pre_tokenizer"), "pretokenizers")) {
    read_pre_tokenizer(*step, rules);
  }
  read_added_tokens(part(file, "added_tokens"), rules);
  std::vector<const Json*> processors = steps_of(part(file, "post_processor"), "processors");
  // It changes offsets only.
  std::erase_if(processors, [](const Json* step) { return step->at("type") == "ByteLevel"; });
  if (processors.size() > 1) fail("several post-processors that add tokens are not supported");
  for (const Json* step : processors) read_post_processor(*step, rules);
  read_lengths(file, rules);
  rules.json = file.dump();
  return rules;
}

std::shared_ptr<const Rules> shared_rules(std::string_view text, const std::string& source) {
  try {
    return with_context("cannot use " + source,
                        [&] { return std::make_shared<const Rules>(rules_of(text)); });
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    fail("{} is no valid tokenizer.json: {}", source, what.substr(what.find(' ') + 1, 200));
  }
}

}  // namespace

Tokenizer Tokenizer::from_json(std::string_view json) {
  return Tokenizer(shared_rules(json, "the tokenizer"));
}

Tokenizer Tokenizer::from_file(const std::string& path) {
  const std::string file =
      is_folder(path) ? (std::filesystem::path(path) / "tokenizer.json").string() : path;
  std::vector<std::string> notes;
  return Tokenizer(shared_rules(read_text(file, notes), file));
}

}  // namespace oarlock::io

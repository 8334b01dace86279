#include "data/text/post_processor.h"

#include <algorithm>

#include "data/text/byte_level.h"
#include "data/text/characters.h"
#include "data/text/limits.h"
#include "data/unicode.h"

namespace oarlock::io::tokenization {
namespace {

void trim_spaces(std::vector<Token>& tokens, bool added_prefix_space) {
  for (Token& token : tokens) {
    auto& [begin, end] = token.origin;
    const auto [leading, trailing] = token.spaces;
    const bool first = &token == tokens.data() || begin == 0;
    if (leading > (first && added_prefix_space ? 1 : 0)) begin = std::min(begin + leading, end);
    if (trailing > 0 && end >= trailing) end = std::max(end - trailing, begin);
  }
}

}  // namespace

PostProcessor::PostProcessor(Setting setting) {
  bool has_templates = false;
  for (const Setting step : setting.steps("processors")) {
    const std::string& type = step.at("type").string();
    if ((type == "ByteLevel" || type == "RobertaProcessing") && step["trim_offsets"].flag(true)) {
      trims_.push_back({.added_prefix_space = step["add_prefix_space"].flag(true)});
    }
    if (type == "ByteLevel") continue;
    if (has_templates) fail("several post-processors that add tokens are not supported");
    read_templates(step);
    has_templates = true;
  }
}

PostProcessor::Template PostProcessor::read_template(Setting step, const std::string& which) {
  const Setting entries = step.at(which);
  check_size(entries.size(), kLongestList, "pieces in a template");
  Template pieces;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const bool special = !entries.at(i)["SpecialToken"].is_null();
    const Setting fields = entries.at(i).at(special ? "SpecialToken" : "Sequence");
    const std::string& name = fields.at("id").string();
    Piece piece{.type_id = fields.at("type_id").count()};
    if (special) {
      const Setting ids = step.at("special_tokens").at(name).at("ids");
      check_size(ids.size(), kLongestList, "ids for a special token");
      for (std::size_t j = 0; j < ids.size(); ++j) piece.ids.push_back(ids.at(j).count());
    } else if (name == "A" || (name == "B" && which == "pair")) {
      piece.sequence = name == "A" ? 0 : 1;
      // Truncation counts each text once.
      if (std::ranges::count(pieces, piece.sequence, &Piece::sequence) > 0) {
        fail("the template '{}' has the sequence {} twice", which, name);
      }
    } else {
      fail("the template '{}' has no sequence {}", which, excerpt(name));
    }
    pieces.push_back(piece);
  }
  return pieces;
}

void PostProcessor::read_templates(Setting step) {
  const std::string& type = step.at("type").string();
  if (type == "TemplateProcessing") {
    single_ = read_template(step, "single");
    pair_ = read_template(step, "pair");
    return;
  }
  if (type != "BertProcessing" && type != "RobertaProcessing") {
    fail("the post-processor {} is not supported", excerpt(type));
  }
  const Ints cls = {step.at("cls").at(1).count()};
  const Ints sep = {step.at("sep").at(1).count()};
  pair_ = single_ = {{.ids = cls}, {.sequence = 0}, {.ids = sep}};
  const std::int64_t second = type == "BertProcessing" ? 1 : 0;
  if (type == "RobertaProcessing") pair_.push_back({.ids = sep});
  pair_.push_back({.sequence = 1, .type_id = second});
  pair_.push_back({.ids = sep, .type_id = second});
}

Spaces PostProcessor::spaces_to_trim(std::string_view spelling) const {
  Spaces spaces;
  if (trims_.empty()) return spaces;
  bool only_spaces = true;
  for_each_character(spelling, [&](Character c, std::size_t) {
    const bool space = c.code == kByteCharacters[' '] || is_space(c.code);
    only_spaces = only_spaces && space;
    if (only_spaces) ++spaces.leading;
    spaces.trailing = space ? spaces.trailing + 1 : 0;
  });
  return spaces;
}

void PostProcessor::trim_offsets(std::vector<Token>& tokens) const {
  for (const Trim trim : trims_) trim_spaces(tokens, trim.added_prefix_space);
}

std::int64_t PostProcessor::special_token_count(bool pair) const {
  std::int64_t count = 0;
  for (const Piece& piece : pair ? pair_ : single_) count += std::ssize(piece.ids);
  return count;
}

Encoding PostProcessor::join(const Sequences& sequences, bool add_special_tokens) const {
  Encoding encoding;
  for (const Piece& piece : sequences.size() == 2 ? pair_ : single_) {
    if (piece.sequence) {
      for (const Token& token : sequences[*piece.sequence]) {
        encoding.ids.push_back(token.id);
        encoding.offsets.push_back({token.origin.begin, token.origin.end});
      }
    } else if (add_special_tokens) {
      encoding.ids.insert(encoding.ids.end(), piece.ids.begin(), piece.ids.end());
      encoding.offsets.resize(encoding.ids.size());
    }
    encoding.type_ids.resize(encoding.ids.size(), piece.type_id);
  }
  return encoding;
}

}  // namespace oarlock::io::tokenization

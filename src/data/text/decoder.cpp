#include "data/text/decoder.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "data/text/byte_level.h"
#include "data/text/characters.h"
#include "data/text/limits.h"
#include "data/text/metaspace.h"
#include "data/text/pattern.h"
#include "data/unicode.h"

namespace oarlock::io::tokenization {
namespace {

using Tokens = Decoder::Tokens;

constexpr std::string_view kReplacementCharacter = "\uFFFD";

std::string joined(const Tokens& tokens) {
  std::string text;
  for (const std::string& token : tokens) text += token;
  return text;
}

std::string replaced(std::string_view text, const Pattern& pattern, std::string_view content) {
  std::vector<Range> matches;
  pattern(text, matches);
  std::string result;
  std::size_t done = 0;
  for (const Range match : matches) {
    result.append(text.substr(done, match.begin - done)).append(content);
    done = match.end;
  }
  return result.append(text.substr(done));
}

/// How many bytes one U+FFFD replaces: the longest start that more bytes could make a character.
std::size_t unfinished_size(std::string_view bytes) {
  for (std::size_t size = std::min<std::size_t>(bytes.size(), 3); size > 1; --size) {
    // After its second byte, a character takes any continuation bytes.
    const std::string finished = std::string(bytes.substr(0, size)) + "\x80\x80";
    if (valid_utf8_bytes(finished) > 0) return size;
  }
  return 1;
}

std::string as_valid_utf8(std::string_view bytes) {
  std::string text;
  while (true) {
    const std::size_t valid = valid_utf8_bytes(bytes);
    text += bytes.substr(0, valid);
    if (valid == bytes.size()) return text;
    text += kReplacementCharacter;
    bytes.remove_prefix(valid + unfinished_size(bytes.substr(valid)));
  }
}

void decode_byte_level(Tokens& tokens) {
  std::string bytes;
  for (const std::string& token : tokens) {
    std::string spelt;
    for_each_character(token, [&](Character c, std::size_t) {
      if (const auto byte = byte_spelt_by(c.code)) spelt += *byte;
    });
    // An added token may have characters outside the alphabet, and is then plain text.
    bytes += spelt.size() == count_characters(token) ? spelt : token;
  }
  tokens = {as_valid_utf8(bytes)};
}

/// A run of byte tokens becomes its text. If any of it is not UTF-8, each byte becomes U+FFFD.
void decode_byte_fallback(Tokens& tokens) {
  Tokens result;
  std::string run;
  const auto end_run = [&] {
    if (valid_utf8_bytes(run) < run.size()) {
      result.insert(result.end(), run.size(), std::string(kReplacementCharacter));
    } else if (!run.empty()) {
      result.push_back(run);
    }
    run.clear();
  };
  for (std::string& token : tokens) {
    if (const auto byte = byte_of(token)) {
      run += *byte;
    } else {
      end_run();
      result.push_back(std::move(token));
    }
  }
  end_run();
  tokens = std::move(result);
}

void fuse(Tokens& tokens) { tokens = {joined(tokens)}; }

void separate_by_spaces(Tokens& tokens) {
  for (std::size_t i = 1; i < tokens.size(); ++i) tokens[i] = ' ' + tokens[i];
}

Decoder::Step word_piece_step(Setting step) {
  // The `cleanup` of `tokenizers` takes the space from before English punctuation and endings.
  constexpr std::array<std::pair<const char*, const char*>, 11> kCleanups = {{{" .", "."},
                                                                              {" ?", "?"},
                                                                              {" !", "!"},
                                                                              {" ,", ","},
                                                                              {" ' ", "'"},
                                                                              {" n't", "n't"},
                                                                              {" 'm", "'m"},
                                                                              {" do not", " don't"},
                                                                              {" 's", "'s"},
                                                                              {" 've", "'ve"},
                                                                              {" 're", "'re"}}};
  std::vector<std::pair<Pattern, std::string>> cleanups;
  if (step["cleanup"].flag(true)) {
    for (const auto& [from, to] : kCleanups) cleanups.emplace_back(literal_pattern(from), to);
  }
  return [prefix = step["prefix"].string_or("##"), cleanups](Tokens& tokens) {
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      std::string& token = tokens[i];
      if (i > 0) token = token.starts_with(prefix) ? token.substr(prefix.size()) : ' ' + token;
      for (const auto& [from, to] : cleanups) token = replaced(token, from, to);
    }
  };
}

Decoder::Step metaspace_step(const Metaspace& metaspace) {
  return [marker = literal_pattern(metaspace.marker),
          prepended = metaspace.prepend != Metaspace::Prepend::never](Tokens& tokens) {
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      tokens[i] = replaced(tokens[i], marker, i == 0 && prepended ? "" : " ");
    }
  };
}

Decoder::Step replace_step(Setting step) {
  return [pattern = read_pattern(step.at("pattern")),
          content = step.at("content").replacement()](Tokens& tokens) {
    for (std::string& token : tokens) token = replaced(token, pattern, content);
  };
}

Decoder::Step strip_step(Setting step) {
  return [content = step.at("content").character(), start = step.at("start").count(),
          stop = step.at("stop").count()](Tokens& tokens) {
    for (std::string& token : tokens) {
      std::string_view kept = token;
      for (std::uint32_t i = 0; i < start && kept.starts_with(content); ++i)
        kept.remove_prefix(content.size());
      for (std::uint32_t i = 0; i < stop && kept.ends_with(content); ++i)
        kept.remove_suffix(content.size());
      token = std::string(kept);
    }
  };
}

Decoder::Step read_step(Setting step) {
  const std::string& type = step.at("type").string();
  if (type == "WordPiece") return word_piece_step(step);
  if (type == "ByteLevel") return decode_byte_level;
  if (type == "ByteFallback") return decode_byte_fallback;
  if (type == "Metaspace") return metaspace_step(Metaspace(step));
  if (type == "Replace") return replace_step(step);
  if (type == "Strip") return strip_step(step);
  if (type == "Fuse") return fuse;
  fail("the decoder {} is not supported", excerpt(type));
}

/// Each token counts for one more, since a step may put a space before it.
std::size_t size_of(const Tokens& tokens) {
  std::size_t size = tokens.size();
  for (const std::string& token : tokens) size += token.size();
  return size;
}

}  // namespace

std::optional<char> byte_of(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

Decoder::Decoder(Setting setting) {
  if (setting.is_null()) steps_.emplace_back(separate_by_spaces);
  try {
    for (const Setting step : setting.steps("decoders")) steps_.push_back(read_step(step));
  } catch (const InternalError&) {
    throw;
  } catch (const Error& error) {
    refusal_ = error.what();
  }
}

std::string Decoder::decode(Tokens tokens) const {
  if (!refusal_.empty()) fail("the tokenizer cannot decode: {}", refusal_);
  if (tokens.empty()) return {};
  const std::size_t size = size_of(tokens);
  for (const Step& step : steps_) {
    step(tokens);
    check_growth(size, size_of(tokens), "decoders");
  }
  return joined(tokens);
}

}  // namespace oarlock::io::tokenization

// The stages of a tokenizer.json, in the order that a text meets them. Each stage reads its own
// part of the file, and refuses by name what it does not know, since that would change the ids.

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "data/encoding.h"
#include "data/input_file.h"
#include "data/text/added_tokens.h"
#include "data/text/characters.h"
#include "data/text/decoder.h"
#include "data/text/model.h"
#include "data/text/normalizer.h"
#include "data/text/post_processor.h"
#include "data/text/pre_tokenizer.h"
#include "data/text/truncation.h"
#include "data/unicode.h"
#include "oarlock/io/text.h"

namespace oarlock::io {

using namespace tokenization;

namespace {

std::unique_ptr<Model> read_model(Setting model) {
  if (!model.is_object()) fail("it has no model, so it is no tokenizer.json");
  // Old files do not name their model.
  const char* apparent = !model["merges"].is_null()                      ? "BPE"
                         : model["vocab"].is_list()                      ? "Unigram"
                         : !model["continuing_subword_prefix"].is_null() ? "WordPiece"
                                                                         : "WordLevel";
  const std::string type = model["type"].string_or(apparent);
  if (type == "WordPiece") return read_word_piece(model);
  if (type == "BPE") return read_bpe(model);
  if (type == "Unigram") return read_unigram(model);
  fail("its model is {}, and only WordPiece, BPE and Unigram are supported", excerpt(type));
}

PaddingSide read_padding_side(Setting padding) {
  const std::string side = padding["direction"].string_or("Right");
  if (side != "Left" && side != "Right")
    fail("the padding direction {} is not supported", excerpt(side));
  return side == "Left" ? PaddingSide::left : PaddingSide::right;
}

/// Changes the tokens' origins from characters of the text to its bytes.
void count_in_bytes(std::string_view text, std::vector<Token>& tokens) {
  std::vector<std::uint32_t> starts;
  for (std::uint32_t at = 0; at <= text.size(); ++at) {
    if (at == text.size() || !is_continuation(text[at])) starts.push_back(at);
  }
  for (Token& token : tokens) token.origin = {starts[token.origin.begin], starts[token.origin.end]};
}

/// Sorted ranges of a text's characters in which special tokens stay text.
class LiteralRanges {
 public:
  LiteralRanges() = default;
  LiteralRanges(std::string_view text, const std::vector<Offsets>& bytes) {
    std::int64_t at = 0;
    std::uint32_t characters = 0;
    const auto count_to = [&](std::int64_t end) {
      if (end < at || end > std::ssize(text))
        fail("the literal ranges must be sorted, and lie apart within the text");
      for (; at < end; ++at) characters += is_continuation(text[at]) ? 0 : 1;
      return characters;
    };
    for (const auto& [begin, end] : bytes) {
      const Origin range{count_to(begin), count_to(end)};
      if (range.begin < range.end) ranges_.push_back(range);
    }
  }

  bool overlap(Origin origin) const {
    const auto next = std::ranges::upper_bound(ranges_, origin.begin, {}, &Origin::end);
    return next != ranges_.end() && next->begin < origin.end;
  }

 private:
  std::vector<Origin> ranges_;
};

}  // namespace

struct TokenizerPipeline {
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  std::unique_ptr<Model> model;
  AddedTokens added_tokens;
  Truncation truncation;
  PostProcessor post_processor;
  Decoder decoder;
  TokenId pad_id;
  PaddingSide padding_side;
  std::string json;

  explicit TokenizerPipeline(Setting file)
      : normalizer(file["normalizer"]),
        pre_tokenizer(file["pre_tokenizer"]),
        model(read_model(file["model"])),
        added_tokens(file["added_tokens"], model->vocabulary(), normalizer),
        truncation(file["truncation"]),
        post_processor(file["post_processor"]),
        decoder(file["decoder"]),
        pad_id(read_pad_id(file["padding"])),
        padding_side(read_padding_side(file["padding"])),
        json(file.to_json()) {}

  std::optional<TokenId> id_of(std::string_view token) const {
    const std::optional<TokenId> added = added_tokens.id_of(token);
    return added ? added : model->vocabulary().id_of(token);
  }

  const std::string* token_of(std::int64_t id) const {
    if (id < 0 || id > UINT32_MAX) return nullptr;
    const std::string* added = added_tokens.token_of(static_cast<TokenId>(id));
    return added != nullptr ? added : model->vocabulary().token_of(static_cast<TokenId>(id));
  }

  TokenId read_pad_id(Setting padding) const {
    if (!padding.is_null()) return padding.at("pad_id").count();
    // Language models have no token for it, and pad with the one that ends a text.
    for (const char* usual : {"[PAD]", "<pad>", "<|endoftext|>", "<|end_of_text|>"}) {
      if (const auto id = id_of(usual)) return *id;
    }
    return 0;
  }

  std::vector<Token> tokenize(std::string_view text, const LiteralRanges& literal = {}) const {
    std::vector<Token> tokens;
    // Appends the added tokens of a text, and leaves what lies between them to `between`.
    const auto split = [&](const AddedTokenFinder& finder, const AlignedText& whole,
                           const auto& between) {
      const auto is_literal = [&](Range range) { return literal.overlap(whole.origin(range)); };
      for (const auto& [range, id] : finder.segments(whole.view(), is_literal)) {
        if (id) {
          tokens.push_back(
              {*id, whole.origin(range), post_processor.spaces_to_trim(whole.view(range))});
        } else {
          between(whole.slice(range));
        }
      }
    };
    split(added_tokens.in_raw_text(), AlignedText(text), [&](AlignedText raw) {
      split(added_tokens.in_normalized_text(), normalizer.normalize(std::move(raw)),
            [&](AlignedText normalized) {
              add_subwords(pre_tokenizer.split(std::move(normalized)), literal, tokens);
            });
    });
    return tokens;
  }

  void add_subwords(const Words& words, const LiteralRanges& literal,
                    std::vector<Token>& tokens) const {
    const auto add = [&](TokenId id, Origin origin) {
      tokens.push_back(
          {id, origin, post_processor.spaces_to_trim(*model->vocabulary().token_of(id))});
    };
    std::vector<Subword> subwords;
    for (const Range word : words.ranges) {
      subwords.clear();
      model->tokenize(words.text.view(word), subwords);
      for (const auto& [id, part] : subwords) {
        const Range range{word.begin + part.begin, word.begin + part.end};
        const Origin origin = words.text.origin(range);
        if (!literal.overlap(origin) || !spells_special(id, words.text.view(range))) {
          add(id, origin);
          continue;
        }
        // The model's own vocabulary has the special token too, so it gets one character at a time.
        for_each_character(words.text.view(range), [&](Character c, std::size_t at) {
          const Range one{range.begin + at, range.begin + at + c.size};
          std::vector<Subword> pieces;
          model->tokenize(words.text.view(one), pieces);
          for (const Subword& piece : pieces) add(piece.id, words.text.origin(one));
        });
      }
    }
  }

  bool spells_special(TokenId id, std::string_view text) const {
    return added_tokens.token_of(id) != nullptr && added_tokens.is_special(text);
  }
};

namespace {

std::shared_ptr<const TokenizerPipeline> read_pipeline(std::string_view json,
                                                       const std::string& source) {
  std::shared_ptr<const TokenizerPipeline> pipeline;
  Setting::parse(json, source,
                 [&](Setting file) { pipeline = std::make_shared<TokenizerPipeline>(file); });
  return pipeline;
}

}  // namespace

Tokenizer Tokenizer::from_json(std::string_view json) {
  return Tokenizer(read_pipeline(json, "the tokenizer"));
}

Tokenizer Tokenizer::from_file(const std::string& path) {
  const std::string file =
      is_folder(path) ? (std::filesystem::path(path) / "tokenizer.json").string() : path;
  const std::vector<std::uint8_t> content = InputFile(file).read_rest();
  const std::string_view bytes(reinterpret_cast<const char*>(content.data()), content.size());
  const std::optional<std::string> marked = transcoded(bytes, "", file);
  return Tokenizer(read_pipeline(marked ? *marked : bytes, file));
}

Encoding Tokenizer::encode(std::string_view text, std::optional<std::string_view> pair,
                           const EncodeOptions& options) const {
  Sequences sequences;
  sequences.push_back(pipeline_->tokenize(text));
  if (pair) sequences.push_back(pipeline_->tokenize(*pair));

  const PostProcessor& post_processor = pipeline_->post_processor;
  if (const std::int64_t most = options.max_length.value_or(max_length()); most != 0) {
    const std::int64_t special =
        options.add_special_tokens ? post_processor.special_token_count(pair.has_value()) : 0;
    if (most < special) fail("a length of {} has no room for {} special tokens", most, special);
    pipeline_->truncation.shorten(sequences, most - special);
  }
  for (std::size_t i = 0; i < sequences.size(); ++i) {
    post_processor.trim_offsets(sequences[i]);
    if (options.offset_unit == OffsetUnit::bytes)
      count_in_bytes(i == 0 ? text : *pair, sequences[i]);
  }
  return post_processor.join(sequences, options.add_special_tokens);
}

Encoding Tokenizer::encode_rendered(std::string_view text,
                                    const std::vector<Offsets>& literal) const {
  Sequences sequences;
  sequences.push_back(pipeline_->tokenize(text, LiteralRanges(text, literal)));
  count_in_bytes(text, sequences.front());
  return pipeline_->post_processor.join(sequences, /*add_special_tokens=*/false);
}

std::string Tokenizer::decode(const Ints& ids, bool skip_special_tokens) const {
  Decoder::Tokens tokens;
  for (const std::int64_t id : ids) {
    if (id < 0) fail("cannot decode the id {}: ids are not negative", id);
    const std::string* token = pipeline_->token_of(id);
    if (token == nullptr || (skip_special_tokens && pipeline_->added_tokens.is_special(*token)))
      continue;
    tokens.push_back(*token);
  }
  return pipeline_->decoder.decode(std::move(tokens));
}

std::optional<std::int64_t> Tokenizer::token_to_id(const std::string& token) const {
  return pipeline_->id_of(token);
}

std::optional<std::string> Tokenizer::id_to_token(std::int64_t id) const {
  const std::string* token = pipeline_->token_of(id);
  if (token == nullptr) return std::nullopt;
  return *token;
}

const std::string& Tokenizer::to_json() const { return pipeline_->json; }
std::int64_t Tokenizer::pad_id() const { return pipeline_->pad_id; }
PaddingSide Tokenizer::padding_side() const { return pipeline_->padding_side; }
std::int64_t Tokenizer::max_length() const { return pipeline_->truncation.max_length(); }

}  // namespace oarlock::io

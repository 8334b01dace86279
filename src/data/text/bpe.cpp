// Byte-pair encoding: a word starts as its characters, and neighbours merge in the learnt order.

#include <algorithm>
#include <functional>
#include <queue>
#include <tuple>
#include <unordered_map>

#include "base/error.h"
#include "data/text/characters.h"
#include "data/text/model.h"
#include "data/unicode.h"

namespace oarlock::io::tokenization {
namespace {

constexpr std::uint32_t kNoSymbol = UINT32_MAX;

/// A token in a linked list, so that a merge moves nothing.
struct Symbol {
  TokenId id;
  /// In bytes, and 0 once it is merged into the symbol before it.
  std::size_t size;
  std::uint32_t previous = kNoSymbol;
  std::uint32_t next = kNoSymbol;
};

struct Merge {
  std::uint32_t rank;
  TokenId result;
};

/// A merge that was possible when it was queued. The lowest rank goes first, and then the leftmost.
struct Candidate {
  Merge merge;
  std::uint32_t left;

  bool operator>(const Candidate& other) const {
    return std::tie(merge.rank, left) > std::tie(other.merge.rank, other.left);
  }
};

std::uint64_t pair_key(TokenId left, TokenId right) { return std::uint64_t{left} << 32U | right; }

/// A merge is a pair, or in older files one string with a space in it.
std::pair<std::string_view, std::string_view> sides_of(Setting merge) {
  if (!merge.is_string()) {
    if (merge.size() == 2) return {merge.at(0).string(), merge.at(1).string()};
  } else if (const std::string_view both = merge.string(); std::ranges::count(both, ' ') == 1) {
    return {both.substr(0, both.find(' ')), both.substr(both.find(' ') + 1)};
  }
  fail("the merge {} is not two tokens", excerpt(merge.to_json()));
}

class Bpe : public Model {
 public:
  explicit Bpe(Setting setting)
      : Model(setting),
        fuse_unknown_(setting["fuse_unk"].flag()),
        byte_fallback_(setting["byte_fallback"].flag()),
        ignore_merges_(setting["ignore_merges"].flag()) {
    if (!setting["dropout"].is_null() && setting["dropout"].number() != 0) {
      fail("BPE with dropout is not supported");
    }
    for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (!setting[affix].string_or("").empty()) fail("BPE with {} is not supported", affix);
    }
    if (!setting["unk_token"].is_null()) unknown_ = setting["unk_token"].string();
    read_merges(setting.at("merges"));
  }

  void tokenize(std::string_view word, std::vector<Subword>& subwords) const override {
    if (const auto whole = ignore_merges_ ? vocabulary().id_of(word) : std::nullopt) {
      return subwords.push_back({*whole, {0, word.size()}});
    }
    std::vector<Symbol> symbols = symbols_of(word);
    merge_all(symbols);
    // As in `tokenizers`, a character that was dropped takes no room in the offsets.
    std::size_t at = 0;
    for (const Symbol& symbol : symbols) {
      if (symbol.size > 0) subwords.push_back({symbol.id, {at, at + symbol.size}});
      at += symbol.size;
    }
  }

 private:
  TokenId required_id(std::string_view token, const char* role) const {
    const auto id = vocabulary().id_of(token);
    if (!id) fail("the tokenizer's vocabulary lacks {}, which {}", excerpt(token), role);
    return *id;
  }

  void read_merges(Setting merges) {
    merges_.reserve(merges.size());
    for (std::uint32_t rank = 0; rank < merges.size(); ++rank) {
      const Setting merge = merges.at(rank);
      if (merge.is_string() && merge.string().starts_with("#version")) continue;
      const auto [left, right] = sides_of(merge);
      const TokenId left_id = required_id(left, "a merge takes");
      const TokenId right_id = required_id(right, "a merge takes");
      merges_[pair_key(left_id, right_id)] = {
          rank, required_id(std::string(left).append(right), "a merge makes")};
    }
  }

  /// A character that is no token becomes its bytes, or else the unknown token, or else nothing.
  std::vector<Symbol> symbols_of(std::string_view word) const {
    std::vector<Symbol> symbols;
    symbols.reserve(word.size());
    std::size_t unknown_bytes = 0;
    const auto end_unknown = [&] {
      if (unknown_bytes == 0 || !unknown_) return;
      symbols.push_back({required_id(*unknown_, "is its unk_token"), unknown_bytes});
      unknown_bytes = 0;
    };
    for_each_character(word, [&](Character c, std::size_t at) {
      const std::string_view character = word.substr(at, c.size);
      if (const auto id = vocabulary().id_of(character)) {
        end_unknown();
        symbols.push_back({*id, c.size});
      } else if (byte_fallback_ && vocabulary().has_byte_tokens(character)) {
        for (const char byte : character) symbols.push_back({vocabulary().byte_token(byte), 1});
      } else {
        if (!fuse_unknown_) end_unknown();
        unknown_bytes += c.size;
      }
    });
    end_unknown();
    return symbols;
  }

  /// The merge of a symbol with the next one, or null.
  const Merge* merge_at(const std::vector<Symbol>& symbols, std::uint32_t left) const {
    if (left == kNoSymbol || symbols[left].size == 0 || symbols[left].next == kNoSymbol)
      return nullptr;
    const auto found = merges_.find(pair_key(symbols[left].id, symbols[symbols[left].next].id));
    return found == merges_.end() ? nullptr : &found->second;
  }

  /// With a heap, since a whole text is one word to Llama 2 and Gemma.
  void merge_all(std::vector<Symbol>& symbols) const {
    std::vector<Candidate> storage;
    storage.reserve(symbols.size());
    std::priority_queue queue(std::greater<>(), std::move(storage));
    const auto consider = [&](std::uint32_t left) {
      if (const Merge* merge = merge_at(symbols, left)) queue.push({*merge, left});
    };
    for (std::uint32_t i = 1; i < symbols.size(); ++i) {
      symbols[i - 1].next = i;
      symbols[i].previous = i - 1;
      consider(i - 1);
    }
    while (!queue.empty()) {
      const Candidate best = queue.top();
      queue.pop();
      // An earlier merge may have taken one of the two symbols.
      const Merge* merge = merge_at(symbols, best.left);
      if (merge == nullptr || merge->result != best.merge.result) continue;
      Symbol& left = symbols[best.left];
      Symbol& right = symbols[left.next];
      left = {merge->result, left.size + right.size, left.previous, right.next};
      right.size = 0;
      if (left.next != kNoSymbol) symbols[left.next].previous = best.left;
      consider(left.previous);
      consider(best.left);
    }
  }

  std::unordered_map<std::uint64_t, Merge> merges_;
  /// It is looked up when it is needed. Files whose vocabulary has every byte may name one it
  /// lacks.
  std::optional<std::string> unknown_;
  bool fuse_unknown_;
  bool byte_fallback_;
  /// A word that is a token stays whole, even if no merges lead to it.
  bool ignore_merges_;
};

}  // namespace

std::unique_ptr<Model> read_bpe(Setting setting) { return std::make_unique<Bpe>(setting); }

}  // namespace oarlock::io::tokenization

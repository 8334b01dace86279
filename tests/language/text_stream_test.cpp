#include "language/text_stream.h"

#include <gmock/gmock.h>

#include <random>

#include "data/unicode.h"

namespace oarlock::language {
namespace {

using ::testing::ElementsAre;

/// In both, tokens 3, 4 and 5 are the bytes of 水, and 6 is special.
io::Tokenizer tokenizer_of(const std::string& vocabulary, const std::string& decoder) {
  return io::Tokenizer::from_json(
      R"({"added_tokens": [{"id": 6, "content": "<s>", "special": true, "single_word": false,
                            "lstrip": false, "rstrip": false, "normalized": false}],
          "model": {"type": "BPE", "merges": [], "vocab": )" +
      vocabulary + R"(}, "decoder": )" + decoder + "}");
}

io::Tokenizer byte_level() {
  return tokenizer_of(R"({"Ġrow": 0, "Ġ": 1, "´æ": 2, "æ": 3, "°": 4, "´": 5, "<s>": 6})",
                      R"({"type": "ByteLevel"})");
}

io::Tokenizer sentence_piece() {
  return tokenizer_of(
      R"({"▁row": 0, "▁": 1, "<0x41>": 2, "<0xE6>": 3, "<0xB0>": 4, "<0xB4>": 5, "<s>": 6})",
      R"({"type": "Sequence", "decoders": [
          {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
          {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]})");
}

std::vector<std::string> pieces_of(const io::Tokenizer& tokenizer, const Ints& ids) {
  TextStream stream(tokenizer);
  std::vector<std::string> pieces;
  for (const std::int64_t id : ids) pieces.push_back(stream.add(id));
  pieces.push_back(stream.finish());
  return pieces;
}

TEST(TextStream, GivesTextAsSoonAsItIsSettled) {
  EXPECT_THAT(pieces_of(byte_level(), {0, 3, 4, 2, 4, 5, 3}),
              ElementsAre(" row", "", "", "水", "", "水", "", "\uFFFD"));
  EXPECT_THAT(pieces_of(sentence_piece(), {0, 0, 3, 4, 6, 5, 0}),
              ElementsAre("row", " row", "", "", "", "", "水 row", ""));
}

TEST(TextStream, PiecesAreWholeCharactersAndJoinToTheDecoding) {
  std::mt19937 random(1);
  for (const io::Tokenizer& tokenizer : {byte_level(), sentence_piece()}) {
    for (int trial = 0; trial < 400; ++trial) {
      Ints ids;
      while (ids.size() < 8) {
        // 7 has no token.
        const auto id = static_cast<std::int64_t>(random() % 10);
        for (const std::int64_t next : id < 8 ? Ints{id} : Ints{3, 4, 5}) ids.push_back(next);
      }
      std::string text;
      for (const std::string& piece : pieces_of(tokenizer, ids)) {
        ASSERT_EQ(io::valid_utf8_bytes(piece), piece.size());
        text += piece;
      }
      ASSERT_EQ(text, tokenizer.decode(ids)) << ::testing::PrintToString(ids);
    }
  }
}

}  // namespace
}  // namespace oarlock::language

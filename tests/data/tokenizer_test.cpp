// What only C++ has. tests/python/test_tokenizer_forms.py compares with the `tokenizers` package.

#include "oarlock/io/text.h"
#include "support/checks.h"

namespace oarlock::io_test {
namespace {

using Offsets = std::vector<io::Offsets>;

io::Tokenizer letters() {
  return io::Tokenizer::from_json(
      R"({"normalizer":{"type":"Lowercase"},"pre_tokenizer":{"type":"WhitespaceSplit"},)"
      R"("model":{"type":"BPE","vocab":{"é":0,"水":1,"a":2,"éa":7},"merges":["é a"]}})");
}

TEST(Tokenizer, CountsOffsetsInBytesOrCharactersOfEachText) {
  const io::Encoding bytes = letters().encode("水 Éa", "a水");
  EXPECT_EQ(bytes.ids, (Ints{1, 7, 2, 1}));
  EXPECT_EQ(bytes.offsets, (Offsets{{0, 3}, {4, 7}, {0, 1}, {1, 4}}));
  EXPECT_EQ(letters().encode("水 Éa", "a水", {.offset_unit = io::OffsetUnit::characters}).offsets,
            (Offsets{{0, 1}, {2, 4}, {0, 1}, {1, 2}}));
  EXPECT_EQ(letters().decode({1, 7, 3}), "水 éa");
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  EXPECT_TRUE(checks::refused([] { letters().encode("a\xE9"); }, {"not UTF-8, at byte 2"}));
}

}  // namespace
}  // namespace oarlock::io_test

// Tables and the tokenizer.

#include <algorithm>

#include "data/model_needs.h"
#include "data/unicode.h"
#include "fuzz/target.h"
#include "oarlock/io/data.h"

namespace oarlock::fuzz {
namespace {

using namespace std::string_literals;

/// The last entry is there to be encoded.
constexpr const char* kSampleText = R"("~":"Rows, [M] éÅ ﬁ 水 한글 İΣ 12 x"})";

std::string bpe_with(const std::string& parts) {
  return R"({"model":{"type":"BPE","unk_token":"?","fuse_unk":true,"byte_fallback":true,)"
         R"("ignore_merges":true,"merges":["o w",["ow","s"],"Ġ x"],"vocab":{"?":0,"o":1,"w":2,)"
         R"("s":3,"ow":4,"ows":5,"Ġ":6,"x":7,"Ġx":8,"<0xC3>":9,"<0xA9>":10,"▁":11,"Ã":12}},)" +
         parts + kSampleText;
}

/// In base64, a double array of 256 units, nearly all zero, that replaces a comma with "fi".
std::string charsmap() {
  return "AAQAAAAAAAAAAAC" + std::string(225, 'A') + "LLU" + std::string(1127, 'A') + "BmaQA=";
}

Files tokenizer_seeds() {
  return {
      tokenizer_with(
          R"("normalizer":{"type":"BertNormalizer","lowercase":true,"strip_accents":null},)"
          R"("pre_tokenizer":{"type":"BertPreTokenizer"},"padding":{"pad_id":1},)"
          R"("post_processor":{"type":"BertProcessing","cls":["c",5],"sep":["s",6]},)"
          R"("truncation":{"max_length":8,"strategy":"LongestFirst","direction":"Left"},)"),
      tokenizer_with(
          R"("normalizer":{"type":"Sequence","normalizers":[{"type":"NFKD"},{"type":"NFC"},)"
          R"({"type":"Lowercase"},{"type":"StripAccents"},{"type":"Strip","strip_left":true},)"
          R"({"type":"Replace","pattern":{"String":"r"},"content":"rr"}]},)"
          R"("pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Whitespace"},)"
          R"({"type":"Punctuation"},{"type":"Digits","individual_digits":true}]},)"),
      bpe_with(
          R"("pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Split","invert":false,)"
          R"("behavior":"Isolated","pattern":{"Regex":"(?i:'s)| ?\\p{L}+|[\\d,]{1,3}|\\s+(?!\\S)|x"}},)"
          R"({"type":"ByteLevel","add_prefix_space":true,"use_regex":true}]},)"
          R"("post_processor":{"type":"ByteLevel"},"decoder":{"type":"ByteLevel"},)"),
      bpe_with(
          R"("normalizer":{"type":"Sequence","normalizers":[{"type":"Prepend","prepend":"▁"},)"
          R"({"type":"Replace","pattern":{"Regex":" *"},"content":"▁"}]},)"
          R"("decoder":{"type":"Sequence","decoders":[{"type":"ByteFallback"},{"type":"Fuse"},)"
          R"({"type":"Replace","pattern":{"String":"▁"},"content":" "},)"
          R"({"type":"Strip","content":" ","start":1,"stop":1}]},)"),
      R"({"model":{"type":"Unigram","unk_id":0,"byte_fallback":true,"vocab":[["?",0],["▁",-1.5],)"
      R"(["ow",-2],["o",-3],["▁x",-1e-3],["<0x2C>",0]]},"padding":{"pad_id":0,"direction":"Left"},)"
      R"("pre_tokenizer":{"type":"Metaspace","replacement":"▁","prepend_scheme":"first"},)"
      R"("decoder":{"type":"Metaspace","replacement":"▁"},)"
      R"("normalizer":{"type":"Precompiled","precompiled_charsmap":")" +
          charsmap() + "\"}," + kSampleText,
      tokenizer_with(
          R"("added_tokens":[{"id":7,"content":"[M]","lstrip":true,"rstrip":true},)"
          R"({"id":8,"content":"x","normalized":true,"single_word":true}],)"
          R"("pre_tokenizer":{"type":"WhitespaceSplit"},"decoder":{"type":"WordPiece"},)"
          R"("truncation":{"max_length":40,"strategy":"OnlySecond"},)"
          R"("post_processor":{"type":"TemplateProcessing","special_tokens":{"c":{"ids":[5]}},)"
          R"("single":[{"SpecialToken":{"id":"c","type_id":0}},{"Sequence":{"id":"A","type_id":0}}],)"
          R"("pair":[{"Sequence":{"id":"A","type_id":0}},{"Sequence":{"id":"B","type_id":1}}]},)")};
}

void read_tokenizer(const std::string& path) {
  const io::Tokenizer tokenizer = io::Tokenizer::from_file(path);
  const std::string bytes = bytes_of(path);
  const std::string text = bytes.substr(std::min(bytes.rfind('~'), bytes.size()));
  for (const auto& pair : {std::optional<std::string_view>(), {"row"}}) {
    io::Encoding encoding;
    succeeds([&] { encoding = tokenizer.encode(text, pair); });
    expect(encoding.ids.size() == encoding.type_ids.size(), "an id has no type");
    expect(tokenizer.max_length() == 0 || std::ssize(encoding.ids) <= tokenizer.max_length(),
           "there are more ids than the tokenizer allows");
    expect(encoding.ids.size() == encoding.offsets.size(), "an id has no offsets");
    for (const auto [begin, end] : encoding.offsets) {
      expect(begin >= 0 && begin <= end && end <= std::max<std::int64_t>(std::ssize(text), 3),
             "offsets lie outside the text");
    }
    std::string decoded;
    succeeds([&] { decoded = tokenizer.decode(encoding.ids, false); });
    expect(io::valid_utf8_bytes(decoded) == decoded.size(), "decoded text is not UTF-8");
  }
}

std::string mutate_tokenizer(const std::string& file, Mutator& mutator) {
  const std::size_t text = file.rfind('~');
  if (text == std::string::npos || !mutator.one_in(3)) return mutator.json(file);
  return file.substr(0, text + 1) + mutator.bytes(file.substr(text + 1));
}

Files csv_seeds() {
  return {
      "a,b,label\n1,2.5,0\n-3e2,true,1\n",
      "A title\r\n;a;b;kind\r\n0;1.234,5;2;cat\r\n\r\n1;7,5;\" 3 \";dog\r\n",
      "\xEF\xBB\xBFtext\tlabel\n\"Row, \"\"row\"\"\nrows\"\tgood\nnaïve\tbad\nrow\tgood\n",
      "\377\3761\0|\0002\0\n\0003\0|\0004\0\n\0"s,
      "sep=,\n# a remark\nname,x,y\ncafé,\"1,000\",-1\n'=a,2,1\nname,x,y\nb,3,1\n",
      "id,cost,day,k,label\n7,($1.50),31/12/2024 1:05 PM,x,a|b\n9,$2,2024-01-02,x,a\n4,-,,y,b\n",
      gzipped("0,1,2\n1,2,3\n4,5,6\n")};
}

void read_csv(const std::string& path) {
  static const io::Tokenizer tokenizer = io::Tokenizer::from_json(tokenizer_seeds().front());
  const auto open = [&](io::DataOptions options, const io::ModelNeeds& needs = {}) {
    const io::Data data = io::open_data(path, options, needs);
    data.dataset->batch({0, data.dataset->size() - 1});
    options.schema = io::Schema::from_text(data.schema.to_text());
    succeeds([&] { io::open_data(path, options); }, path);
  };
  succeeds([&] { open({.labels = io::Labels::binary, .standardize = true}); }, path);
  succeeds([&] { open({.encoding = "gb18030"}); }, path);
  succeeds([&] { open({.labels = io::Labels::none, .keep_bad_samples = true}); }, path);
  const bool encoded =
      succeeds([&] { open({}, {.encodes_columns = true, .infers_task = true}); }, path);
  const bool texts = succeeds([&] { open({.text = io::TextOptions{tokenizer}}); }, path);
  if (!succeeds([&] { open({}); }, path) && !texts && !encoded)
    open({.labels = io::Labels::values});
}

std::string mutate_csv(const std::string& file, Mutator& mutator) {
  static const Files words = {"\"",  ",", ";",   "\t",    "\r",    "1e999", "NaN",   "1,5",
                              "1.5", "-", "12%", "total", "label", "text",  "\u00A0"};
  if (mutator.one_in(64)) return gzipped(file);
  if (!mutator.one_in(4)) return mutator.text(file);
  return std::string(file).insert(mutator.below(file.size() + 1), mutator.among(words));
}

}  // namespace

std::string tokenizer_with(const std::string& parts) {
  return R"({"model":{"type":"WordPiece","unk_token":"[UNK]","continuing_subword_prefix":"##",)"
         R"("max_input_chars_per_word":9,"vocab":{"[UNK]":0,"[PAD]":1,"row":2,"##s":3,",":4}},)" +
         parts + kSampleText;
}

const Target kCsv{"csv", "table.csv", read_csv, csv_seeds, mutate_csv};
const Target kTokenizer{"tokenizer", "tokenizer.json", read_tokenizer, tokenizer_seeds,
                        mutate_tokenizer};

}  // namespace oarlock::fuzz

// CoNLL files and JSON lines.

#include <algorithm>

#include "fuzz/target.h"
#include "oarlock/io/data.h"

namespace oarlock::fuzz {
namespace {

void read_texts(const std::string& path) {
  static const io::Tokenizer tokenizer =
      io::Tokenizer::from_json(tokenizer_with(R"("pre_tokenizer":{"type":"BertPreTokenizer"},)"));
  const auto open = [&](io::Labels labels) {
    const io::TextOptions text{.tokenizer = tokenizer, .max_length = 4};
    const io::Data data = io::open_data(path, {.labels = labels, .text = text});
    const io::Fields fields = data.dataset->batch({0, data.dataset->size() - 1});
    if (labels != io::Labels::classes) return;
    for (const std::int64_t label : fields.back().span<const std::int64_t>()) {
      expect(label == -100 || (label >= 0 && label < data.classes), "a label is no class");
    }
  };
  succeeds([&] { open(io::Labels::none); }, path);
  if (!succeeds([&] { open(io::Labels::binary); }, path)) open(io::Labels::classes);
}

Files conll_seeds() {
  return {"-DOCSTART- -X- O\n\nrows NN B-X\n, , O\nrowss NN I-X\n# # O\n\né NN O\n",
          "# text = row\r\nrow row\t0\r\n水\t2\r\n\r\n"};
}

Files json_lines_seeds() {
  return {R"({"tokens":["rows",",","","row"],"ner_tags":["B-X","O","O","I-X"]})"
          "\n",
          R"({"text":"é rows, 水水","entities":[[2,5,"X"],{"start":8,"end":10,"label":"Y"}]})",
          R"({"text":"row","label":"a"})"
          "\n\n"
          R"({"label":"b","id":7,"text":"rows\n"})",
          R"({"text":"row","label":["a","b"]})"
          "\n"
          R"({"text":"rows","label":[]})"
          "\n"
          R"({"text":",","label":["b"]})"};
}

std::string mutate_conll(const std::string& file, Mutator& mutator) { return mutator.text(file); }

std::string mutate_json_lines(const std::string& file, Mutator& mutator) {
  const std::size_t end = std::min(file.find('\n'), file.size());
  return mutator.one_in(4) ? mutator.text(file)
                           : mutator.json(file.substr(0, end)) + file.substr(end);
}

}  // namespace

const Target kConll{"conll", "words.conll", read_texts, conll_seeds, mutate_conll};
const Target kJsonLines{"jsonl", "texts.jsonl", read_texts, json_lines_seeds, mutate_json_lines};

}  // namespace oarlock::fuzz

// Pairs of texts that belong together, such as a question and its answer.

#include <map>

#include "base/error_context.h"
#include "data/indices.h"
#include "data/table/table.h"
#include "data/text_tasks/text_tasks.h"
#include "data/unicode.h"

namespace oarlock::io {
namespace {

class TextPairs : public Dataset {
 public:
  /// The texts of pair `i` are the samples `2i` and `2i + 1`.
  explicit TextPairs(Texts texts) : texts_(std::move(texts)) {}
  std::int64_t size() const override { return texts_.size() / 2; }
  std::optional<std::uint32_t> checksum() const override { return texts_.checksum(); }

  Fields batch(const Ints& indices) const override {
    check_indices(indices, size());
    Ints both;
    for (const std::int64_t index : indices) both.insert(both.end(), {2 * index, 2 * index + 1});
    Fields fields = texts_.batch(both);
    for (Tensor& field : fields) {
      Ints shape = field.shape();
      shape.front() = 2;
      shape.insert(shape.begin(), std::ssize(indices));
      field = field.reshaped(shape);
    }
    return fields;
  }

 private:
  Texts texts_;
};

/// A further column may be a label that calls some pairs unrelated, so it is not passed over.
std::vector<std::size_t> choose_pair(const Table& table, const std::vector<std::string>& names) {
  if (names.size() == 2) return {table.column(names[0]), table.column(names[1])};
  if (names.empty() && table.columns().size() == 2 && !table.find("label")) return table.columns();
  fail(
      "{}: the loss contrastive takes two columns of texts that belong together in every row. "
      "Name them (--columns A,B) among {}",
      table.path(), listed(table.names()));
}

}  // namespace

Data open_pairs(const std::string& path, const DataOptions& options) {
  if (!options.label.empty()) fail("the loss contrastive takes no labels: leave out --label");
  if (options.scaling) fail("a mean and std apply to numbers, but {} is read as text", path);
  Data data{.schema = options.schema.value_or(Schema())};
  const Table table(path, options, data.notes);
  const std::vector<std::size_t> columns = choose_pair(table, options.inputs);
  std::vector<std::vector<std::string>> texts(1);
  std::map<std::string, std::int64_t> distinct;
  Ints numbers;
  RowReader rows = table.rows();
  for (Row row; table.next(rows, row);) {
    data.lines.push_back(row.line);
    for (const std::size_t column : columns) {
      if (row.cells[column].empty()) table.refuse(row.line, column, "a pair needs both its texts");
      texts.front().push_back(row.cells[column]);
      numbers.push_back(distinct.emplace(row.cells[column], distinct.size()).first->second);
    }
  }
  Texts tokenized = with_context(
      path, [&] { return Texts(texts, Tensor({std::ssize(numbers)}, numbers), *options.text); });
  if (tokenized.longest() == options.text->max_length) {
    data.notes.push_back(
        fmt::format("{}: longer texts are cut after {} tokens", path, tokenized.longest()));
  }
  data.dataset = std::make_shared<TextPairs>(std::move(tokenized));
  return data;
}

}  // namespace oarlock::io

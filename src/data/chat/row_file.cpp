#include "data/chat/row_file.h"

#include <algorithm>

#include "base/error.h"
#include "data/chat/example.h"
#include "data/jinja/parse_json.h"
#include "data/lines.h"
#include "data/table/json_lines.h"
#include "data/table/table.h"
#include "data/text/characters.h"
#include "data/unicode.h"

namespace oarlock::io {
namespace {

constexpr std::size_t kBatchBytes = 1U << 20U;
constexpr std::size_t kBatchRows = 1024;
/// In bytes. Parsed JSON can take 40 times as many.
constexpr std::size_t kLongestRow = 32U << 20U;

using AddRow = FunctionRef<void(FileRow row, std::size_t bytes)>;

bool is_table(const std::string& path) { return data_kind(path) == DataKind::table; }

/// Finds the items of a JSON array without parsing them, so that the array is never held whole.
class ArrayScanner {
 public:
  ArrayScanner(std::string_view text, const std::string& path) : text_(text), path_(path) {}

  /// Whether the next character that is no space is this one, which is then passed.
  bool accept(char c) {
    skip_spaces();
    if (at_ == text_.size() || text_[at_] != c) return false;
    ++at_;
    return true;
  }

  /// From after the opening bracket.
  void read_items(AddRow add) {
    if (!accept(']')) {
      do {
        const FileRow row = item();
        add(row, row.json.size());
      } while (accept(','));
      if (!accept(']')) refuse("the JSON array does not end");
    }
    skip_spaces();
    if (at_ < text_.size())
      refuse("something follows the JSON array. In JSON lines, each line is an object");
  }

 private:
  [[noreturn]] void refuse(const char* why) const { fail("{}, line {}: {}", path_, line_, why); }

  void advance() {
    const char c = text_[at_++];
    if (c == '\n' || (c == '\r' && !text_.substr(at_).starts_with('\n'))) ++line_;
  }

  void skip_spaces() {
    while (at_ < text_.size() &&
           std::string_view(" \t\r\n").find(text_[at_]) != std::string_view::npos)
      advance();
  }

  FileRow item() {
    skip_spaces();
    const std::size_t begin = at_;
    const std::int64_t line = line_;
    bool quoted = false;
    for (std::int64_t depth = 0; at_ < text_.size() && at_ - begin <= kLongestRow; advance()) {
      const char c = text_[at_];
      if (c == '\\' && at_ + 1 < text_.size()) ++at_;
      if (c == '"') quoted = !quoted;
      if (quoted) continue;
      if (depth == 0 && (c == ',' || c == ']')) break;
      if (c == '[' || c == '{') ++depth;
      if (c == ']' || c == '}') --depth;
    }
    if (at_ == begin) refuse("a row is missing in the JSON array");
    return {.line = line, .json = text_.substr(begin, at_ - begin)};
  }

  std::string_view text_;
  const std::string& path_;
  std::size_t at_ = 0;
  std::int64_t line_ = 1;
};

void read_json(const TableText& text, const std::string& path, AddRow add) {
  const auto add_and_release = [&](const FileRow& row, std::size_t bytes) {
    if (bytes > kLongestRow)
      fail("{}, line {}: the row is longer than the limit of {} MiB", path, row.line,
           kLongestRow >> 20U);
    add(row, bytes);
    // The rows that wait in the batch are still to be read.
    const std::size_t passed = row.json.data() - text.view().data();
    if (passed > 2 * kBatchBytes) text.reached(row.json.data() - 2 * kBatchBytes);
  };
  if (ArrayScanner array(text.view(), path); array.accept('['))
    return array.read_items(add_and_release);
  for_each_line(text.view(), [&](std::string_view line, std::int64_t number) {
    if (!trimmed(line).empty()) add_and_release({.line = number, .json = line}, line.size());
  });
}

void read_table(const std::string& path, const Tokenizer& tokenizer, const TokenReading& reading,
                std::vector<std::string>& notes, AddRow add) {
  std::vector<std::string> keys = usual_keys();
  keys.insert(keys.end(), reading.columns.begin(), reading.columns.end());
  const Table table(path,
                    {.inputs = keys,
                     .text = TextOptions{tokenizer},
                     .header = true,
                     .encoding = reading.encoding},
                    notes);
  // A column is found without regard to case, and then goes by the name that was asked for.
  std::vector<std::string> names = table.names();
  for (const std::string& name : reading.columns) table.column(name);
  for (const std::string& key : keys) {
    if (const auto column = table.find(key)) names[*column] = key;
  }
  const std::vector<std::size_t> columns = table.columns();
  RowReader rows = table.rows();
  rows.keep_quoted_spaces();
  for (Row row; table.next(rows, row);) {
    jinja::Dict cells;
    std::size_t bytes = 0;
    for (const std::size_t column : columns) {
      const std::string& cell = row.cells[column];
      if (!cell.empty()) cells.set(names[column], jinja::Text(cell, jinja::Source::data));
      bytes += cell.size();
    }
    add({.line = row.line, .cells = std::move(cells)}, bytes);
  }
}

}  // namespace

jinja::Value FileRow::value() const {
  if (json.empty()) return cells;
  if (trimmed(json) == "{")
    fail("an object goes on over several lines: write each row on one, or all in a JSON array");
  return jinja::parse_json(json);
}

bool has_rows(const std::string& path) { return is_json_lines(folded(path)) || is_table(path); }

void for_each_row_batch(const std::string& path, const Tokenizer& tokenizer,
                        const TokenReading& reading, std::vector<std::string>& notes,
                        FunctionRef<void(const std::vector<FileRow>&)> visit) {
  std::vector<FileRow> batch;
  std::size_t batch_bytes = 0;
  const auto add = [&](FileRow row, std::size_t bytes) {
    batch.push_back(std::move(row));
    batch_bytes += bytes;
    if (batch.size() < kBatchRows && batch_bytes < kBatchBytes) return;
    visit(batch);
    batch.clear();
    batch_bytes = 0;
  };
  if (is_table(path)) {
    read_table(path, tokenizer, reading, notes, add);
    return visit(batch);
  }
  const TableText text(path, reading.encoding, notes);
  read_json(text, path, add);
  visit(batch);
}

void for_each_text_piece(const std::string& path, const std::string& encoding,
                         std::vector<std::string>& notes,
                         FunctionRef<void(std::string_view)> visit) {
  const TableText text(path, encoding, notes);
  std::string_view rest = text.view();
  if (rest.starts_with("{\"") || rest.starts_with("[{"))
    notes.push_back(
        fmt::format("{} looks like JSON, but is read as plain text, since its name does not end in "
                    ".jsonl or .json",
                    path));
  while (!rest.empty()) {
    std::size_t size = std::min(rest.size(), kBatchBytes);
    while (size < rest.size() && tokenization::is_continuation(rest[size])) ++size;
    size = std::min(rest.substr(0, size).find('\r'), size);
    visit(size > 0 ? rest.substr(0, size) : "\n");
    rest.remove_prefix(size > 0 ? size : rest.starts_with("\r\n") ? 2 : 1);
    text.reached(rest.data());
  }
}

}  // namespace oarlock::io

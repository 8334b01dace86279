#include "data/table/json_lines.h"

#include <map>
#include <memory>
#include <nlohmann/json.hpp>

#include "base/error_context.h"
#include "data/lines.h"
#include "data/unicode.h"
#include "formats/limits.h"

namespace oarlock::io {

namespace {

using Json = nlohmann::ordered_json;

/// Each row takes time by their number, and a record finds a key by a linear search.
constexpr std::size_t kMostKeys = 4096;

Json parse_record(std::string_view line) {
  formats::check_json_nesting(line);
  Json record = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!record.is_object()) fail("this is no JSON object, which each line must be");
  return record;
}

std::string cell_of(const Json& value) {
  if (value.is_null()) return "";
  if (value.is_string()) return std::string(trimmed(value.get_ref<const std::string&>()));
  if (!value.is_array()) return value.dump();
  std::string cell;
  for (const Json& item : value) cell += (cell.empty() ? "" : "|") + cell_of(item);
  return cell;
}

}  // namespace

bool is_json_lines(std::string_view path) {
  if (path.ends_with(".gz")) path.remove_suffix(3);
  return path.ends_with(".jsonl") || path.ends_with(".ndjson") || path.ends_with(".json");
}

void for_each_record(std::string_view text, const std::string& path,
                     FunctionRef<void(const Json&, std::int64_t)> visit) {
  for_each_record(text, path, visit, [](const Error&, std::int64_t) { throw; });
}

void for_each_record(std::string_view text, const std::string& path,
                     FunctionRef<void(const Json&, std::int64_t)> visit,
                     FunctionRef<void(const Error&, std::int64_t)> on_error) {
  for_each_line(text, [&](std::string_view line, std::int64_t number) {
    if (is_blank(line)) return;
    try {
      with_context(fmt::format("{}, line {}", path, number),
                   [&] { visit(parse_record(line), number); });
    } catch (const Error& error) {
      on_error(error, number);
    }
  });
}

Layout json_lines_layout(std::string_view text, const std::string& path, bool keep_bad_lines) {
  const auto columns = std::make_shared<std::map<std::string, std::size_t>>();
  std::vector<std::string> names;
  const auto add_keys = [&](const Json& record, std::int64_t) {
    for (const auto& item : record.items()) {
      if (columns->emplace(item.key(), names.size()).second) names.push_back(item.key());
    }
    if (names.size() > kMostKeys)
      fail("the records have more keys than the limit of {}", kMostKeys);
  };
  for_each_record(text, path, add_keys, [&](const Error&, std::int64_t) {
    if (!keep_bad_lines || names.size() > kMostKeys) throw;
  });
  // If no line can be read, the first one's error says more than that the file is empty.
  if (names.empty()) for_each_record(text, path, add_keys);
  if (names.empty()) fail("{} is empty", path);
  const auto read_line = [columns](std::string_view line, Row& row) {
    row.cells.resize(columns->size());
    try {
      const Json record = parse_record(line);
      for (const auto& item : record.items())
        row.cells[columns->at(item.key())] = cell_of(item.value());
    } catch (const Error& error) {
      row.damage = error.what();
    }
  };
  return {.rows = RowReader(text, read_line), .names = names, .has_header = true};
}

}  // namespace oarlock::io

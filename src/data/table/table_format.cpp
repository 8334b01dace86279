#include "data/table/table_format.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <tuple>

#include "base/error.h"

namespace oarlock::io {
namespace {

using Json = nlohmann::json;
using Formats = std::vector<ColumnFormat>;

/// In the order of `ColumnFormat::Kind`.
constexpr std::array<std::string_view, 4> kKinds = {"number", "category", "date", "text"};

Json formats_to_json(const Formats& formats) {
  Json list = Json::array();
  for (const ColumnFormat& format : formats) {
    list.push_back({{"kind", kKinds.at(static_cast<std::size_t>(format.kind))},
                    {"notation", format.notation},
                    {"values", format.values},
                    {"has_gaps", format.has_gaps},
                    {"graph_mean", format.mean},
                    {"graph_std", format.std},
                    {"periods", format.periods}});
  }
  return list;
}

Formats formats_from_json(const Json& list) {
  Formats formats;
  for (const Json& entry : list) {
    const auto* kind = std::ranges::find(kKinds, entry.at("kind").get<std::string>());
    if (kind == kKinds.end()) fail("the data's schema has an unknown kind of column");
    ColumnFormat& format = formats.emplace_back();
    format.kind = static_cast<ColumnFormat::Kind>(kind - kKinds.begin());
    entry.at("notation").get_to(format.notation);
    entry.at("values").get_to(format.values);
    entry.at("has_gaps").get_to(format.has_gaps);
    entry.at("graph_mean").get_to(format.mean);
    entry.at("graph_std").get_to(format.std);
    entry.at("periods").get_to(format.periods);
    const auto is_positive = [](double x) { return x > 0; };
    if (!is_positive(format.std) || !std::ranges::all_of(format.periods, is_positive))
      fail("the data's schema is damaged: a deviation or a period is not positive");
  }
  return formats;
}

bool same_encoding(const ColumnFormat& a, const ColumnFormat& b) {
  return std::tie(a.kind, a.notation, a.values, a.has_gaps, a.periods) ==
         std::tie(b.kind, b.notation, b.values, b.has_gaps, b.periods);
}

/// Another processor may round the statistics otherwise.
bool same_scaling(const ColumnFormat& a, const ColumnFormat& b) {
  const double tolerance = 1e-9 * (std::abs(a.mean) + a.std);
  return std::abs(a.mean - b.mean) <= tolerance && std::abs(a.std - b.std) <= tolerance;
}

}  // namespace

Json table_to_json(const TableFormat& table) {
  return {{"decimal", std::string(table.decimal == 0 ? 0 : 1, table.decimal)},
          {"inputs", formats_to_json(table.columns)},
          {"ids", table.ids},
          {"labels", table.labels},
          {"label_separator", table.label_separator},
          {"amounts", formats_to_json(table.amounts)}};
}

TableFormat table_from_json(const Json& json) {
  const auto decimal = json.at("decimal").get<std::string>();
  if (!decimal.empty() && decimal != "." && decimal != ",")
    fail("the data's schema is damaged: its decimal mark is neither '.' nor ','");
  TableFormat table{.decimal = decimal.empty() ? '\0' : decimal.front(),
                    .columns = formats_from_json(json.at("inputs")),
                    .amounts = formats_from_json(json.at("amounts"))};
  json.at("ids").get_to(table.ids);
  json.at("labels").get_to(table.labels);
  json.at("label_separator").get_to(table.label_separator);
  return table;
}

std::string table_difference(const TableFormat& a, const TableFormat& b) {
  if (!std::ranges::equal(a.columns, b.columns, same_encoding)) {
    return a.columns.empty() || b.columns.empty() ? "scaling" : "categories, gaps or units";
  }
  const bool same = std::ranges::equal(a.columns, b.columns, same_scaling) &&
                    std::ranges::equal(a.amounts, b.amounts, same_scaling);
  return same ? "" : "scaling";
}

}  // namespace oarlock::io

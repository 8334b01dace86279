#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "data/table/table_format.h"
#include "formats/limits.h"
#include "oarlock/io/data.h"

namespace oarlock::io {
namespace {

/// Version 2 adds `image_fit`, `white_level` and a table's formats. Only a schema that needs them
/// has that version, so that an older Oarlock refuses exactly the schemas that it would misread.
constexpr int kSchemaVersion = 2;

constexpr std::array<std::string_view, 4> kPixelRanges = {"", "0..1", "0..255", "other"};

PixelRange pixel_range_named(const std::string& name) {
  const auto* found = std::ranges::find(kPixelRanges, name);
  if (found == kPixelRanges.end()) fail("the data's schema has an unknown pixel_range");
  return static_cast<PixelRange>(found - kPixelRanges.begin());
}

/// Another processor may round a table's moments otherwise.
bool nearly_equal(const std::vector<double>& a, const std::vector<double>& b) {
  return std::ranges::equal(a, b, [](double x, double y) {
    return std::abs(x - y) <= 1e-9 * (std::abs(x) + std::abs(y));
  });
}

/// A table has no arrays, an archive no columns, and data may have no labels.
template <class Names>
bool disagree(const Names& a, const Names& b) {
  return !a.empty() && !b.empty() && a != b;
}

}  // namespace

std::string Schema::difference(const Schema& other) const {
  if (classes != other.classes) return "classes";
  if (disagree(columns, other.columns)) return "columns";
  if (disagree(arrays, other.arrays)) return "arrays";
  if (disagree(label, other.label) || disagree(label_array, other.label_array)) return "labels";
  if (!nearly_equal(scaling.mean, other.scaling.mean) ||
      !nearly_equal(scaling.std, other.scaling.std)) {
    return "scaling";
  }
  if (std::string what =
          table_difference(table.value_or(TableFormat{}), other.table.value_or(TableFormat{}));
      !what.empty()) {
    return what;
  }
  if (image_shape != other.image_shape) return "image shape";
  if (image_fit != other.image_fit) return "resizing of images";
  if (white_level != other.white_level) return "white level of 16-bit images";
  const auto [lower, higher] = std::minmax(pixel_range, other.pixel_range);
  if (lower == PixelRange::unit && higher == PixelRange::bytes) return "range of pixels";
  const bool coloured = !image_shape.empty() && image_shape.front() > 1;
  return coloured && channels_last != other.channels_last ? "order of channels" : "";
}

void Schema::take_names_of(const Schema& other) {
  columns = other.columns;
  label = other.label;
  arrays = other.arrays;
  label_array = other.label_array;
  if (table && other.table) table->labels = other.table->labels;
}

std::string Schema::to_text() const {
  try {
    nlohmann::json json;
    json["version"] = 1;
    json["columns"] = columns;
    json["label"] = label;
    json["classes"] = classes;
    json["mean"] = scaling.mean;
    json["std"] = scaling.std;
    json["image_shape"] = image_shape;
    json["channels_last"] = channels_last;
    if (pixel_range != PixelRange::unknown)
      json["pixel_range"] = kPixelRanges[static_cast<std::size_t>(pixel_range)];
    if (white_level != 0) {
      json["version"] = kSchemaVersion;
      json["white_level"] = white_level;
    }
    json["arrays"] = arrays;
    json["label_array"] = label_array;
    if (image_fit != ImageFit()) {
      json["version"] = kSchemaVersion;
      json["image_fit"] = {{"resize", image_fit.resize},
                           {"bicubic", image_fit.bicubic},
                           {"rounds_to_even", image_fit.rounds_to_even},
                           {"covers", image_fit.covers}};
    }
    if (table) json["table"] = table_to_json(*table);
    if (table && !table->columns.empty()) json["version"] = kSchemaVersion;
    return json.dump();
  } catch (const nlohmann::json::exception&) {
    fail("the names of columns, arrays and classes must be UTF-8");
  }
}

Schema Schema::from_text(const std::string& text) {
  formats::check_json_nesting(text);
  try {
    const auto json = nlohmann::json::parse(text);
    const int version = json.at("version");
    if (version < 1 || version > kSchemaVersion) {
      fail("the data's schema has version {}, and this Oarlock reads up to {}; use a newer Oarlock",
           version, kSchemaVersion);
    }
    Schema schema;
    json.at("columns").get_to(schema.columns);
    json.at("label").get_to(schema.label);
    json.at("classes").get_to(schema.classes);
    json.at("mean").get_to(schema.scaling.mean);
    json.at("std").get_to(schema.scaling.std);
    json.at("image_shape").get_to(schema.image_shape);
    schema.channels_last = json.value("channels_last", false);
    schema.pixel_range = pixel_range_named(json.value("pixel_range", ""));
    schema.white_level = json.value("white_level", std::int64_t{0});
    if (schema.white_level < 0 || schema.white_level > 0xFFFF)
      fail("the data's schema has a white_level outside 16 bits");
    schema.arrays = json.value("arrays", schema.arrays);
    schema.label_array = json.value("label_array", "");
    if (json.contains("image_fit")) {
      const auto& fit = json.at("image_fit");
      fit.at("resize").get_to(schema.image_fit.resize);
      fit.at("bicubic").get_to(schema.image_fit.bicubic);
      fit.at("rounds_to_even").get_to(schema.image_fit.rounds_to_even);
      schema.image_fit.covers = fit.value("covers", false);
    }
    if (json.contains("table")) schema.table = table_from_json(json.at("table"));
    return schema;
  } catch (const nlohmann::json::exception& error) {
    fail("the data's schema is damaged: {}", error.what());
  }
}

}  // namespace oarlock::io

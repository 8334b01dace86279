#include <nlohmann/json.hpp>

#include "base/error.h"
#include "formats/limits.h"
#include "oarlock/io/data.h"

namespace oarlock::io {

constexpr int kSchemaVersion = 1;

std::string Schema::to_text() const {
  try {
    nlohmann::json json;
    json["version"] = kSchemaVersion;
    json["columns"] = columns;
    json["label"] = label;
    json["classes"] = classes;
    json["mean"] = scaling.mean;
    json["std"] = scaling.std;
    json["image_shape"] = image_shape;
    return json.dump();
  } catch (const nlohmann::json::exception&) {
    fail("the names of columns and classes must be UTF-8");
  }
}

Schema Schema::from_text(const std::string& text) {
  formats::check_json_nesting(text);
  try {
    const auto json = nlohmann::json::parse(text);
    const int version = json.at("version");
    if (version != kSchemaVersion) {
      fail("the data's schema has version {}, and this Oarlock reads only {}; use a newer Oarlock",
           version, kSchemaVersion);
    }
    Schema schema;
    json.at("columns").get_to(schema.columns);
    json.at("label").get_to(schema.label);
    json.at("classes").get_to(schema.classes);
    json.at("mean").get_to(schema.scaling.mean);
    json.at("std").get_to(schema.scaling.std);
    json.at("image_shape").get_to(schema.image_shape);
    return schema;
  } catch (const nlohmann::json::exception& error) {
    fail("the data's schema is damaged: {}", error.what());
  }
}

}  // namespace oarlock::io

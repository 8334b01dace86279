#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "oarlock/io/data.h"

/// The part of a schema that is about a table. docs/data.md lists its keys.
namespace oarlock::io {

nlohmann::json table_to_json(const TableFormat& table);
TableFormat table_from_json(const nlohmann::json& json);

/// In what a network for one would not fit data of the other, such as "categories", or else "".
std::string table_difference(const TableFormat& a, const TableFormat& b);

}  // namespace oarlock::io

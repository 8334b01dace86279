#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/function_ref.h"
#include "data/table/table_layout.h"

namespace oarlock::io {

/// By its ending: .jsonl, .ndjson or .json, also with .gz.
bool is_json_lines(std::string_view path);

/// Calls `visit` with each record and its line. Errors, also its own, name the file and the line.
void for_each_record(std::string_view text, const std::string& path,
                     FunctionRef<void(const nlohmann::ordered_json&, std::int64_t)> visit);
/// The same, but an error goes to `on_error` with its line, and the other records are still
/// visited.
void for_each_record(std::string_view text, const std::string& path,
                     FunctionRef<void(const nlohmann::ordered_json&, std::int64_t)> visit,
                     FunctionRef<void(const Error&, std::int64_t)> on_error);

/// The records as a table, whose columns are the keys that any of them has. A missing key or null
/// is an empty cell, and the items of a list are joined by bars. With `keep_bad_lines`, a damaged
/// line is a damaged row, and no error.
Layout json_lines_layout(std::string_view text, const std::string& path, bool keep_bad_lines);

}  // namespace oarlock::io

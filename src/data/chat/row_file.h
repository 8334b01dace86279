#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "data/chat/token_samples.h"
#include "data/jinja/value.h"

namespace oarlock::io {

/// A row as it lies in its file. Parsing is left to `value`, so that threads can share that work.
struct FileRow {
  std::int64_t line = 0;
  /// Empty for a table's row.
  std::string_view json{};
  jinja::Value cells{};

  jinja::Value value() const;
};

/// By its ending: JSON lines, a JSON array or a table. Any other file is plain text.
bool has_rows(const std::string& path);

/// Gives `visit` the rows in order, about a megabyte of them at a time.
void for_each_row_batch(const std::string& path, const Tokenizer& tokenizer,
                        const TokenReading& reading, std::vector<std::string>& notes,
                        FunctionRef<void(const std::vector<FileRow>&)> visit);

/// Gives `visit` a plain text in pieces of whole characters, with each line break as "\n".
void for_each_text_piece(const std::string& path, const std::string& encoding,
                         std::vector<std::string>& notes,
                         FunctionRef<void(std::string_view)> visit);

}  // namespace oarlock::io

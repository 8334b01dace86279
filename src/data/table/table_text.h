#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/mapped_file.h"

namespace oarlock::io {

/// The text of a table, as UTF-8. A plain UTF-8 file is mapped and not copied, because its text is
/// several times as large as the numbers in it.
class TableText {
 public:
  TableText(const std::string& path, const std::string& encoding, std::vector<std::string>& notes);

  std::string_view view() const { return view_; }
  /// Says how far a pass over the text has come, so that what lies behind can leave the memory.
  void reached(const char* position) const;

 private:
  bool is_plain_utf8() const;

  formats::MappedFile file_;
  std::string converted_;
  std::string_view view_;
  mutable const char* released_ = nullptr;
};

}  // namespace oarlock::io

#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"

namespace oarlock::io::tokenization {

/// A value in a tokenizer.json. With it each stage reads its own part of the file, without
/// compiling the JSON library. Asking for the wrong kind of value is an error.
class Setting {
 public:
  /// Gives the root to `read`, which must keep no Setting. Errors name `source`.
  static void parse(std::string_view json, const std::string& source,
                    FunctionRef<void(Setting)> read);

  /// Null if there is no such member.
  Setting operator[](const char* key) const;
  Setting at(const std::string& key) const;
  Setting at(std::size_t index) const;
  /// The length of a list. Null counts as an empty one.
  std::size_t size() const;
  void for_each_member(FunctionRef<void(const std::string&, Setting)> visit) const;
  /// The steps of a stage in order, taken out of each `Sequence`, whose member `list` holds them.
  std::vector<Setting> steps(const char* list) const;

  bool is_null() const;
  bool is_string() const;
  bool is_list() const;
  bool is_object() const;

  bool flag(bool if_null = false) const;
  const std::string& string() const;
  std::string string_or(const char* if_null) const;
  /// A string that is put into texts, and so has a limited length.
  const std::string& replacement() const;
  /// A string of one character.
  const std::string& character() const;
  /// An id or a count.
  std::uint32_t count() const;
  double number() const;
  /// With sorted members and no spaces, so that equal files give equal text.
  std::string to_json() const;

 private:
  explicit Setting(const nlohmann::json& value) : value_(&value) {}
  const nlohmann::json* value_;
};

}  // namespace oarlock::io::tokenization

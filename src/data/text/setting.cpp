#include "data/text/setting.h"

#include <nlohmann/json.hpp>

#include "base/error_context.h"
#include "data/text/characters.h"
#include "data/text/limits.h"
#include "data/unicode.h"
#include "formats/limits.h"

namespace oarlock::io::tokenization {

using Json = nlohmann::json;

void Setting::parse(std::string_view json, const std::string& source,
                    FunctionRef<void(Setting)> read) {
  try {
    with_context("cannot use " + source, [&] {
      check_size(json.size(), kLargestFile, "bytes");
      formats::check_json_nesting(json);
      const Json root = Json::parse(json);
      read(Setting(root));
    });
  } catch (const Json::exception& error) {
    // The message starts with the library's code for it, and may quote bytes of the file.
    std::string_view what = error.what();
    what = what.substr(what.find(' ') + 1, 200);
    fail("{} is no valid tokenizer.json: {}", source, what.substr(0, valid_utf8_bytes(what)));
  }
}

Setting Setting::operator[](const char* key) const {
  static const Json null;
  const auto member = value_->find(key);
  return Setting(member == value_->end() ? null : *member);
}

Setting Setting::at(const std::string& key) const {
  const auto member = value_->find(key);
  if (member == value_->end()) fail("{} not found in {}", excerpt(key), excerpt(to_json()));
  return Setting(*member);
}

Setting Setting::at(std::size_t index) const {
  if (index >= size()) fail("the list {} is too short", excerpt(to_json()));
  return Setting((*value_)[index]);
}

namespace {

void require(bool holds, const Json& value, const char* kind) {
  if (!holds) fail("{} stands where {} belongs", excerpt(value.dump()), kind);
}

}  // namespace

std::size_t Setting::size() const {
  require(is_list() || is_null(), *value_, "a list");
  return value_->size();
}

void Setting::for_each_member(FunctionRef<void(const std::string&, Setting)> visit) const {
  require(is_object(), *value_, "an object");
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    visit(key, Setting(value));
  }
}

std::vector<Setting> Setting::steps(const char* list) const {
  if (is_null()) return {};
  if (at("type").string() != "Sequence") return {*this};
  std::vector<Setting> steps;
  const Setting inner = at(list);
  for (std::size_t i = 0; i < inner.size(); ++i) {
    for (const Setting step : inner.at(i).steps(list)) steps.push_back(step);
  }
  check_size(steps.size(), kLongestList, "steps in a sequence");
  return steps;
}

bool Setting::is_null() const { return value_->is_null(); }
bool Setting::is_string() const { return value_->is_string(); }
bool Setting::is_list() const { return value_->is_array(); }
bool Setting::is_object() const { return value_->is_object(); }

bool Setting::flag(bool if_null) const {
  if (is_null()) return if_null;
  require(value_->is_boolean(), *value_, "true or false");
  return value_->get<bool>();
}

const std::string& Setting::string() const {
  require(is_string(), *value_, "a string");
  return value_->get_ref<const std::string&>();
}

std::string Setting::string_or(const char* if_null) const { return is_null() ? if_null : string(); }

const std::string& Setting::replacement() const {
  check_size(count_characters(string()), kLongestList, "characters in a replacement");
  return string();
}

const std::string& Setting::character() const {
  require(count_characters(string()) == 1, *value_, "one character");
  return string();
}

std::uint32_t Setting::count() const {
  require(value_->is_number_unsigned() && value_->get<std::uint64_t>() <= UINT32_MAX, *value_,
          "an id or a count");
  return value_->get<std::uint32_t>();
}

double Setting::number() const {
  require(value_->is_number(), *value_, "a number");
  return value_->get<double>();
}

std::string Setting::to_json() const { return value_->dump(); }

}  // namespace oarlock::io::tokenization

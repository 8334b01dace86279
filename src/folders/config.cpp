#include "folders/config.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error_context.h"
#include "base/joined.h"
#include "base/text.h"
#include "formats/limits.h"

namespace oarlock::folders {
namespace {

constexpr std::size_t kLongestShownValue = 80;

bool is_between(const Json& value, std::int64_t least, std::int64_t most) {
  // As a double, a number beyond int64 cannot wrap around into the range.
  return value.is_number_integer() && value.get<double>() >= static_cast<double>(least) &&
         value.get<double>() <= static_cast<double>(most);
}

Json as_list(const Json& value) { return value.is_array() ? value : Json::array({value}); }

bool is_off(const Json& value) {
  return value.empty() || value == false || value == 0 || value == "";
}

}  // namespace

Config::Config() : Config(Json::object(), "") {}

Config::Config(Json object, std::string name)
    : object_(std::make_shared<const Json>(std::move(object))), name_(std::move(name)) {
  if (!object_->is_object()) fail("{} must be a JSON object", name_);
}

const Json* Config::find(const std::string& key) const {
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

bool Config::has(const std::string& key) const { return find(key) != nullptr; }

bool Config::is_null(const std::string& key) const { return object_->contains(key) && !has(key); }

bool Config::is_on(const std::string& key) const { return has(key) && !is_off(*find(key)); }

std::int64_t Config::integer(const std::string& key, std::int64_t fallback, std::int64_t least,
                             std::int64_t most) const {
  const Json value = has(key) ? *find(key) : Json(fallback);
  if (!is_between(value, least, most)) {
    refuse(key, fmt::format("it must be a whole number from {} to {}", least, most));
  }
  return value.get<std::int64_t>();
}

std::int64_t Config::size(const std::string& key, std::int64_t fallback, std::int64_t most) const {
  return integer(key, fallback, 1, most);
}

Ints Config::sizes(const std::string& key, const Ints& fallback, std::int64_t most) const {
  if (!has(key)) return fallback;
  const Json list = as_list(*find(key));
  const auto is_size = [&](const Json& value) { return is_between(value, 1, most); };
  if (list.empty() || !std::all_of(list.begin(), list.end(), is_size)) {
    refuse(key, fmt::format("it must list whole numbers from 1 to {}", most));
  }
  return list.get<Ints>();
}

Ints Config::sides(const std::string& key, std::int64_t fallback) const {
  const Ints given = sizes(key, {fallback}, kLargestImageSide);
  if (given.size() > 2) refuse(key, "it must be one number, or a height and a width");
  return {given.front(), given.back()};
}

double Config::positive(const std::string& key, double fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_number() || *value <= 0) refuse(key, "it must be a number above 0");
  return value->get<double>();
}

double Config::probability(const std::string& key, double fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_number() || *value < 0 || *value > 1) {
    refuse(key, "it must be a number from 0 to 1");
  }
  return value->get<double>();
}

std::vector<double> Config::numbers(const std::string& key,
                                    const std::vector<double>& fallback) const {
  if (!has(key)) return fallback;
  const Json list = as_list(*find(key));
  if (list.empty() || !std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_number))) {
    refuse(key, "it must list numbers");
  }
  return list.get<std::vector<double>>();
}

bool Config::flag(const std::string& key, bool fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) refuse(key, "it must be true or false");
  return value->get<bool>();
}

std::string Config::text(const std::string& key, const std::string& fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_string()) refuse(key, "it must be text");
  return value->get<std::string>();
}

Names Config::texts(const std::string& key) const {
  if (!has(key)) return {};
  const Json list = as_list(*find(key));
  if (!std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_string))) {
    refuse(key, "it must list texts");
  }
  return list.get<Names>();
}

std::string Config::choice(const std::string& key, const Names& built) const {
  std::string value = text(key, built.front());
  if (std::ranges::count(built, value) == 0) {
    refuse(key, "Oarlock builds only " +
                    joined(built, [](const std::string& name) { return in_quotes(name); }));
  }
  return value;
}

Config Config::part(const std::string& key) const {
  return {has(key) ? *find(key) : Json::object(), name_ + ": " + in_quotes(key, '\'')};
}

void Config::expect_off(const Names& keys) const {
  for (const std::string& key : keys) {
    if (is_on(key)) refuse(key, "Oarlock does not build that setting");
  }
}

void Config::expect_only(const Names& keys) const {
  for (auto item = object_->begin(); item != object_->end(); ++item) {
    if (!item->is_null() && std::ranges::count(keys, item.key()) == 0) {
      refuse(item.key(), "Oarlock does not build that setting");
    }
  }
}

void Config::refuse(const std::string& key, const std::string& reason) const {
  // With ASCII escapes, the value can be cut anywhere.
  std::string value = has(key) ? find(key)->dump(-1, ' ', true) : "not given";
  if (value.size() > kLongestShownValue) value = value.substr(0, kLongestShownValue) + "...";
  fail("{}: {} is {}, but {}", name_, in_quotes(key, '\''), value, reason);
}

Json parse_json(std::string_view text, const std::string& name) {
  with_context(name, [&] { formats::check_json_nesting(text); });
  try {
    return Json::parse(text);
  } catch (const Json::parse_error& error) {
    fail("{} is not valid JSON in UTF-8, at byte {}", name, error.byte);
  } catch (const Json::out_of_range&) {
    fail("{} has a number that is too large", name);
  }
}

std::string json_text(const Json& json) {
  try {
    return json.dump(2) + "\n";
  } catch (const Json::type_error&) {
    fail("the names in a model folder must be UTF-8");
  }
}

}  // namespace oarlock::folders

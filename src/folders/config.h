#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "oarlock/tensor.h"

namespace oarlock::folders {

using Json = nlohmann::json;
using Names = std::vector<std::string>;

/// Limits on what a config may ask for, since layers are built before their weights are read.
inline constexpr std::int64_t kLargestSize = std::int64_t{1} << 24;
inline constexpr std::int64_t kMostLayers = 256;
inline constexpr std::int64_t kLargestImageSide = 1 << 13;

/// The settings in one JSON object of a folder. A key that is absent or null has its `fallback`,
/// which is the default of the library that wrote the file. Each refusal names the file and key.
class Config {
 public:
  /// One without keys.
  Config();
  /// `name` says where `object` came from. Anything but an object is refused.
  Config(Json object, std::string name);

  const Json& json() const { return *object_; }
  bool has(const std::string& key) const;
  bool is_null(const std::string& key) const;
  /// Whether it is anything but absent, null, false, zero or empty.
  bool is_on(const std::string& key) const;

  std::int64_t integer(const std::string& key, std::int64_t fallback, std::int64_t least,
                       std::int64_t most) const;
  std::int64_t size(const std::string& key, std::int64_t fallback,
                    std::int64_t most = kLargestSize) const;
  /// A list of sizes, where a lone number is a list of one.
  Ints sizes(const std::string& key, const Ints& fallback, std::int64_t most = kLargestSize) const;
  /// A height and a width, where a lone number stands for both.
  Ints sides(const std::string& key, std::int64_t fallback) const;
  double positive(const std::string& key, double fallback) const;
  double probability(const std::string& key, double fallback) const;
  /// A list of numbers, where a lone number is a list of one.
  std::vector<double> numbers(const std::string& key, const std::vector<double>& fallback) const;
  bool flag(const std::string& key, bool fallback) const;
  std::string text(const std::string& key, const std::string& fallback = "") const;
  /// A list of texts, where a lone text is a list of one.
  Names texts(const std::string& key) const;
  /// One of the values that are `built`, of which the first is the default.
  std::string choice(const std::string& key, const Names& built) const;
  /// The object under `key`, or one without keys.
  Config part(const std::string& key) const;

  /// Refuses each of these settings that is on.
  void expect_off(const Names& keys) const;
  /// Refuses any other key. For objects in which each key is an argument of a constructor.
  void expect_only(const Names& keys) const;
  /// "config.json: 'KEY' is VALUE, but REASON".
  [[noreturn]] void refuse(const std::string& key, const std::string& reason) const;

 private:
  const Json* find(const std::string& key) const;

  std::shared_ptr<const Json> object_;
  std::string name_;
};

/// Refuses text that is not JSON, or is nested too deeply.
Json parse_json(std::string_view text, const std::string& name);
/// Indented, as the libraries write their files.
std::string json_text(const Json& json);

}  // namespace oarlock::folders

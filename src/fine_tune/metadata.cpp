#include "fine_tune/metadata.h"

#include <algorithm>
#include <charconv>
#include <tuple>

#include "base/error.h"
#include "onnx/marks.h"

namespace oarlock::fine_tune {
namespace {

/// Any one of our keys may well be in the metadata of a user's own file.
bool has_all(const Checkpoint& file, std::initializer_list<const char*> keys) {
  return file.layout &&
         std::ranges::all_of(keys, [&](const char* key) { return file.metadata.contains(key); });
}

}  // namespace

Metadata with_prefix(const Metadata& ours) {
  Metadata all;
  for (const auto& [key, value] : ours) all[std::string(kOnnxPrefix) + key] = value;
  return all;
}

Metadata without_prefix(const Metadata& all) {
  Metadata ours;
  for (const auto& [key, value] : all) {
    if (key.starts_with(kOnnxPrefix)) ours[key.substr(kOnnxPrefix.size())] = value;
  }
  return ours;
}

std::string text_at(const Metadata& stored, const char* key) {
  return stored.contains(key) ? stored.at(key) : "";
}

std::int64_t count_at(const Metadata& stored, const char* key) {
  const std::string digits = text_at(stored, key);
  std::int64_t count = 0;
  const char* end = digits.data() + digits.size();
  if (std::from_chars(digits.data(), end, count).ptr != end) {
    fail("the metadata '{}' must be a number, not '{}'", key, digits);
  }
  return count;
}

bool describes_head(const Checkpoint& file) {
  return has_all(file, {"loss", "output", "pool", "classes"});
}

bool describes_data(const Checkpoint& file) {
  return describes_head(file) || has_all(file, {"loss", "network", "outputs"});
}

void refuse_training_with(const std::string& what) {
  fail(
      "the checkpoint was trained with {}: make the tuner with the same options, or from the "
      "checkpoint (--weights)",
      what);
}

std::string origin_of_head(const Options& options) {
  return (options.adapter.empty() ? options.weights : options.adapter).string();
}

Options with_head_of(const Checkpoint& weights, Options options) {
  if (!describes_head(weights)) return options;
  const Options saved{.output = text_at(weights.metadata, "output"),
                      .pool = text_at(weights.metadata, "pool"),
                      .classes = count_at(weights.metadata, "classes")};
  for (const std::string& name : onnx::marked(weights.metadata, "trainable"))
    options.trainable.push_back(name);
  if (options.output.empty()) options.output = saved.output;
  if (options.pool.empty()) options.pool = saved.pool;
  if (options.classes == 0) options.classes = saved.classes;
  // A graph with loops needs its length before it can be built.
  if (!options.max_length && weights.metadata.contains("max_length")) {
    options.max_length = count_at(weights.metadata, "max_length");
  }
  if (saved.classes > 0 && std::tie(options.output, options.pool, options.classes) !=
                               std::tie(saved.output, saved.pool, saved.classes)) {
    fail("{} has a head of its own, so leave out the output, the pooling and the classes",
         origin_of_head(options));
  }
  return options;
}

Metadata export_metadata(const std::string& loss, const io::Schema& schema) {
  return with_prefix(to_metadata({.loss = loss, .schema = schema}));
}

}  // namespace oarlock::fine_tune

#include "fine_tune/metadata.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "oarlock/onnx/export.h"
#include "onnx/marks.h"

namespace oarlock::fine_tune {
namespace {

/// Of our keys in an ONNX file. A checkpoint's have none, as its format keeps this one for itself.
constexpr std::string_view kPrefix = "oarlock.";

Metadata with_prefix(const Metadata& ours) {
  Metadata all;
  for (const auto& [key, value] : ours) all[std::string(kPrefix) + key] = value;
  return all;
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

/// How data is read.
Metadata reading_of(const TunerState& tuner) {
  Metadata ours = {{"loss", tuner.options.loss}};
  if (const auto& schema = tuner.schema ? tuner.schema : tuner.inherited) {
    ours["schema"] = schema->to_text();
  }
  if (tuner.options.tokenizer) ours["tokenizer"] = tuner.options.tokenizer->to_json();
  if (tuner.options.max_length) ours["max_length"] = std::to_string(*tuner.options.max_length);
  return ours;
}

}  // namespace

Metadata without_prefix(const Metadata& all) {
  Metadata ours;
  for (const auto& [key, value] : all) {
    if (key.starts_with(kPrefix)) ours[key.substr(kPrefix.size())] = value;
  }
  return ours;
}

void take_reading(const Metadata& stored, bool new_head, TunerState& tuner) {
  Options& options = tuner.options;
  if (options.loss.empty() && !new_head) options.loss = text_at(stored, "loss");
  if (!options.tokenizer && stored.contains("tokenizer")) {
    options.tokenizer = io::Tokenizer::from_json(stored.at("tokenizer"));
  }
  if (!options.max_length && stored.contains("max_length")) {
    options.max_length = count_at(stored, "max_length");
  }
  if (stored.contains("schema")) {
    io::Schema schema = io::Schema::from_text(stored.at("schema"));
    // They named the outputs of the old head.
    if (new_head) schema.classes.clear();
    (new_head ? tuner.inherited : tuner.schema) = std::move(schema);
  }
}

/// Any one of these keys may well be in the metadata of another file.
bool written_by_tuner(const Checkpoint& weights) {
  return weights.layout &&
         std::ranges::all_of(std::array{"classes", "loss", "output", "pool"},
                             [&](const char* key) { return weights.metadata.contains(key); });
}

bool take_ending(const Checkpoint& weights, Options& options) {
  if (!written_by_tuner(weights)) return false;
  const Options saved{.output = text_at(weights.metadata, "output"),
                      .pool = text_at(weights.metadata, "pool"),
                      .classes = count_at(weights.metadata, "classes")};
  for (const std::string& name : onnx::marked(weights.metadata, "trainable"))
    options.trainable.push_back(name);
  if (options.output.empty()) options.output = saved.output;
  if (options.pool.empty()) options.pool = saved.pool;
  if (options.classes == 0) options.classes = saved.classes;
  if (saved.classes > 0 && std::tie(options.output, options.pool, options.classes) !=
                               std::tie(saved.output, saved.pool, saved.classes)) {
    fail("{} has a head of its own, so leave out the output, the pooling and the classes",
         options.weights.string());
  }
  return saved.classes > 0;
}

Metadata checkpoint_metadata_of(const TunerState& tuner) {
  const Options& options = tuner.options;
  Metadata ours = reading_of(tuner);
  ours["output"] = options.output;
  for (const std::string& name : options.trainable) ours["trainable"] += onnx::as_line(name);
  ours["pool"] = options.pool;
  ours["classes"] = std::to_string(options.classes);
  return ours;
}

Metadata export_metadata(const std::string& loss, const io::Schema& schema) {
  return with_prefix({{"loss", loss}, {"schema", schema.to_text()}});
}

Metadata onnx_metadata_of(const TunerState& tuner) {
  Metadata ours = reading_of(tuner);
  ours["output"] = tuner.trained_output;
  Metadata all = with_prefix(ours);
  all.insert(tuner.original.metadata().begin(), tuner.original.metadata().end());
  return all;
}

void export_with_metadata(const TunerState& tuner, const std::filesystem::path& path,
                          Metadata more) {
  more.merge(onnx_metadata_of(tuner));
  onnx::export_network(tuner.ending.shipped, path, tuner.original.inputs(),
                       {tuner.output_names, more});
}

Metadata Tuner::checkpoint_metadata() const { return checkpoint_metadata_of(*state_); }

void Tuner::export_onnx(const std::filesystem::path& path) const {
  export_with_metadata(*state_, path, {});
}

}  // namespace oarlock::fine_tune

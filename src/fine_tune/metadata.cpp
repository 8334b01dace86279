#include "fine_tune/metadata.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <regex>

#include "base/error.h"
#include "data/unicode.h"
#include "fine_tune/inputs.h"
#include "onnx/export/exporter.h"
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

/// Whether one of the file's own entries describes the classes, by its key.
bool describes_classes(const std::string& key) {
  static const std::regex keys(
      "names|nc|character|(.*[^a-z])?(classes|labels|categories|synsets?|id2label|label2id|"
      "to.(class|label)|(class|label|category|target).?(names|map|mapping|list|count|to.i.*|[0-9]+)"
      ")");
  constexpr std::size_t kLongest = 100;
  return key.size() <= kLongest && std::regex_match(io::folded(key), keys);
}

/// Whether an entry of the file's metadata is untrue of the tuned model: it describes classes that
/// a new head has replaced, or that the training data has given other names.
bool is_outdated(const std::string& key, const std::string& value, const TunerState& tuner) {
  // The tuner writes its own keys anew.
  if (key.starts_with(kPrefix)) return tuner.options.classes > 0;
  if (!describes_classes(key)) return false;
  if (tuner.options.classes > 0) return true;
  const bool lists_names = value.find_first_not_of("0123456789") != std::string::npos;
  const auto is_missing = [&](const std::string& name) {
    return !mentions(value, io::folded(name));
  };
  return lists_names && tuner.schema && std::ranges::any_of(tuner.schema->classes, is_missing);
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
  // A graph with loops needs its length before it can be built.
  if (!options.max_length && weights.metadata.contains("max_length")) {
    options.max_length = count_at(weights.metadata, "max_length");
  }
  if (saved.classes > 0 && std::tie(options.output, options.pool, options.classes) !=
                               std::tie(saved.output, saved.pool, saved.classes)) {
    fail("{} has a head of its own, so leave out the output, the pooling and the classes",
         options.weights.string());
  }
  return saved.classes > 0;
}

bool holds_replaced_layer(const Checkpoint& weights, const TunerState& tuner) {
  if (!written_by_tuner(weights) || !tuner.options.output.empty() || tuner.options.classes == 0 ||
      weights.metadata.at("classes") == "0") {
    return false;
  }
  return std::ranges::any_of(tuner.original.verdicts(), [&](const onnx::Verdict& one) {
    const bool is_used =
        std::ranges::count(tuner.ending.verdicts, one.name, &onnx::Verdict::name) > 0;
    // A new head's weights may have the names of those that it replaces.
    return !is_used && !one.name.starts_with("head") &&
           (weights.tensors.contains(one.name) || weights.tensors.contains(one.stored_name));
  });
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

void note_outdated_metadata(const TunerState& tuner, std::vector<std::string>& notes) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : tuner.original.metadata()) {
    if (!key.starts_with(kPrefix) && is_outdated(key, value, tuner)) keys.push_back(key);
  }
  if (keys.empty()) return;
  notes.push_back(fmt::format("an export will lack the metadata {}, which is about other classes",
                              io::listed(keys)));
}

Metadata onnx_metadata_of(const TunerState& tuner) {
  Metadata ours = reading_of(tuner);
  ours["output"] = tuner.trained_output;
  Metadata all = with_prefix(ours);
  for (const auto& [key, value] : tuner.original.metadata()) {
    if (!is_outdated(key, value, tuner)) all.emplace(key, value);
  }
  return all;
}

void export_with_metadata(const TunerState& tuner, const std::filesystem::path& path,
                          Metadata more) {
  more.merge(onnx_metadata_of(tuner));
  const onnx::CopiedNodes& copied = tuner.copied;
  nn::AnyLayer network = tuner.ending.shipped;
  std::vector<std::string> outputs = tuner.ending.output_names;
  if (!copied.outputs.empty()) {
    for (const std::string& name : copied.outputs) std::erase(outputs, name);
    for (const std::string& name : copied.inputs) {
      if (std::ranges::count(outputs, name) == 0) outputs.push_back(name);
    }
    network = tuner.original.cut(outputs);
  }
  onnx::EvalGraph graph = onnx::trace(network, tuner.original.inputs(), {.output_names = outputs});
  graph.metadata = std::move(more);
  graph.half_types = tuner.original.half_types();
  onnx::write_file(onnx::exported(graph), copied, path);
}

Metadata Tuner::checkpoint_metadata() const { return checkpoint_metadata_of(*state_); }

void Tuner::export_onnx(const std::filesystem::path& path) const {
  export_with_metadata(*state_, path, {});
}

}  // namespace oarlock::fine_tune

#include "fine_tune/data_spec.h"

#include <utility>

#include "fine_tune/metadata.h"

namespace oarlock::fine_tune {

Metadata to_metadata(const DataSpec& spec) {
  Metadata stored = {{"loss", spec.loss}};
  if (const auto& schema = spec.schema ? spec.schema : spec.defaults) {
    stored["schema"] = schema->to_text();
  }
  if (spec.tokenizer) {
    stored["tokenizer"] = spec.tokenizer->to_json();
    stored["padding_side"] = spec.padding_side == io::PaddingSide::left ? "left" : "right";
  }
  if (spec.tags_words) stored["task"] = "tagging";
  if (spec.max_length) stored["max_length"] = std::to_string(*spec.max_length);
  return stored;
}

DataSpec spec_from_metadata(const Metadata& stored) {
  DataSpec spec{.loss = text_at(stored, "loss")};
  if (stored.contains("schema")) spec.schema = io::Schema::from_text(stored.at("schema"));
  if (stored.contains("tokenizer")) {
    spec.tokenizer = io::Tokenizer::from_json(stored.at("tokenizer"));
    spec.padding_side = stored_padding_side(stored);
  }
  spec.tags_words = text_at(stored, "task") == "tagging";
  if (stored.contains("max_length")) spec.max_length = count_at(stored, "max_length");
  return spec;
}

io::PaddingSide stored_padding_side(const Metadata& stored) {
  return text_at(stored, "padding_side") == "left" ? io::PaddingSide::left : io::PaddingSide::right;
}

DataSpec overridden(DataSpec stored, const Options& options, bool new_head) {
  if (!options.loss.empty() || new_head) stored.loss = options.loss;
  const auto& given = options.tokenizer;
  if (given && (!stored.tokenizer || stored.tokenizer->to_json() != given->to_json())) {
    stored.tokenizer = given;
    stored.padding_side = given->padding_side();
  }
  // After padding on the left, the first position of a short text would be padding.
  if (options.pool == "first") stored.padding_side = io::PaddingSide::right;
  if (options.max_length) stored.max_length = options.max_length;
  if (new_head) stored.tags_words = false;
  if (new_head && stored.schema) {
    stored.schema->classes.clear();
    stored.defaults = std::exchange(stored.schema, std::nullopt);
  }
  return stored;
}

DataSpec resolved(DataSpec spec, const io::Schema& training_data) {
  if (!spec.schema) spec.schema = training_data;
  spec.schema->take_names_of(training_data);
  spec.resolved = true;
  return spec;
}

}  // namespace oarlock::fine_tune

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "oarlock/fine_tune.h"

namespace oarlock::fine_tune {

/// How data becomes a model's tensors. It is all that a checkpoint or an export stores about data;
/// docs/fine-tuning.md lists the keys. It is a value: functions return a new one, and never change
/// one that data was read by. What is learnt about columns and classes belongs in the schema.
struct DataSpec {
  /// It decides how labels are read.
  std::string loss{};
  std::optional<io::Tokenizer> tokenizer{};
  /// The limit that the user gave. Those of the tokenizer and of the model hold besides.
  std::optional<std::int64_t> max_length{};
  /// A trained model keeps the side that it was trained with, whatever its tokenizer says.
  io::PaddingSide padding_side = io::PaddingSide::right;
  /// Whether the model gives each word of a text a tag.
  bool tags_words = false;
  /// That of the training data. All other data is read by it.
  std::optional<io::Schema> schema{};
  /// Until there is a schema: the preprocessing that the model came with, such as the schema from
  /// before a new head. Options override it, and it has no classes.
  std::optional<io::Schema> defaults{};
  /// Whether labelled data has been read by it, which fixes the names of columns and arrays.
  bool resolved = false;
};

/// Under the keys of a checkpoint.
Metadata to_metadata(const DataSpec& spec);
DataSpec spec_from_metadata(const Metadata& stored);
/// Files without that key were padded on the right.
io::PaddingSide stored_padding_side(const Metadata& stored);

/// `stored`, with what the options give in its place. A new head needs a new loss and new classes.
DataSpec overridden(DataSpec stored, const Options& options, bool new_head);

/// With what the first labelled data has shown. A schema that is there takes only its names.
DataSpec resolved(DataSpec spec, const io::Schema& training_data);

}  // namespace oarlock::fine_tune

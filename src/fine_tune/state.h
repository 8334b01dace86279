#pragma once

#include "fine_tune/ending.h"
#include "fine_tune/source.h"

namespace oarlock::fine_tune {

struct TunerState {
  /// With what the files had to add.
  Options options;
  onnx::Network original;
  /// See `Source`.
  std::string first_scores;
  onnx::CopiedNodes copied;
  std::vector<std::string> class_labels;
  Ending ending;
  std::string trained_output;
  std::optional<io::Schema> schema;
  /// The schema from before a new head: its inputs still hold, but not its classes.
  std::optional<io::Schema> inherited;
  std::vector<std::string> notes;
  /// Data sets keep the schema that they were opened with, so it may no longer change.
  bool has_read_data = false;
  bool has_read_labels = false;
  /// Those of data without labels that was opened before there was one.
  std::vector<io::Schema> unlabelled;

  /// See `formats::DescribedNetwork`.
  std::optional<std::map<std::string, std::uint32_t>> base_checksums;

  /// What `usable_length` has found: the model runs on the one, and not on the other.
  std::int64_t good_length = 0;
  std::optional<std::int64_t> bad_length;
};

}  // namespace oarlock::fine_tune

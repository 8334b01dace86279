#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "fine_tune/source.h"

namespace oarlock::fine_tune {

/// What only a model's graph can tell.
struct ModelLimits {
  /// Of a sequence.
  std::optional<std::int64_t> longest{};
  /// Of the output. 0 if that is not known.
  std::int64_t classes = 0;
  /// No weights, graph or earlier data have fixed the model yet, so this data can shape it.
  bool is_open = false;
  bool loss_is_given = false;
};

/// All that a reader has to follow, so that it reads the data once.
struct ReadingPlan {
  io::DataOptions options{};
  io::ModelNeeds needs{};
  /// Each column of a table is an input of its own.
  bool by_column = false;
  Notes notes{};
};

/// A function of its arguments, and of the names in an archive. It reads no sample.
ReadingPlan plan_reading(const std::string& path, io::DataKind kind, const io::DataOptions& asked,
                         const ModelInfo& model, const ModelLimits& limits, const DataSpec& spec);

/// The same for texts, wherever they come from.
io::TextOptions text_options(const std::vector<InputSpec>& inputs, const DataSpec& spec,
                             std::optional<std::int64_t> longest);

}  // namespace oarlock::fine_tune

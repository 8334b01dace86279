#pragma once

#include <optional>
#include <string>

#include "commands.h"
#include "oarlock/checkpoint.h"
#include "oarlock/io/data.h"
#include "oarlock/model.h"
#include "oarlock/models.h"

namespace oarlock::cli {

/// A ready network, fitted to data. Saved weights carry it, so that other data is read alike.
struct Task {
  std::string network;
  std::string loss = "cross_entropy";
  /// The classes, or the numbers that the network predicts.
  std::int64_t outputs = 0;
  std::optional<io::Schema> schema;

  Metadata to_metadata() const;
  /// That of `flags.weights`, as far as the file tells it and the flags do not.
  static Task of(const ModelFlags& flags);
};

/// Opens data as the task reads it. The first data that a task meets settles its schema and its
/// outputs. Remarks on the data go to standard error.
io::Data open_data(Task& task, const std::string& path, const DataFlags& flags, io::Split split,
                   bool labelled = true);

/// The network with its inputs, and with `flags.weights` if there are any.
Model make_model(const Task& task, const io::Dataset& data, const ModelFlags& flags);

std::int64_t batch_size_of(const ModelFlags& flags);

/// The loss, the metrics and the place.
PrepareOptions preparation(const Task& task, const ModelFlags& flags);

}  // namespace oarlock::cli

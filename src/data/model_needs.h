#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "oarlock/io/data.h"

namespace oarlock::io {

/// Which arrays are images, beyond those that the options or the schema call so.
struct ImageArrays {
  /// With the axis of samples.
  std::size_t least_rank = 1;
  bool only_uint8 = false;
};

/// What a model asks of data, as rules that a reader applies to what it finds. With them, data is
/// read right the first time. The classes count only where there is no schema.
struct ModelNeeds {
  std::optional<ImageArrays> image_arrays{};
  /// [C, H, W] of an image folder's samples, with -1 where the images decide.
  Ints image_shape{};
  ImageFit image_fit{};
  /// The columns of text and of labels that it was trained on, to take if a table has them.
  std::vector<std::string> usual_texts{};
  std::string usual_label{};
  /// Nothing says how the model wants pixels scaled, so image files and uint8 pixels are refused.
  bool asks_for_scaling = false;
  /// As in a schema, where the model or the run that is resumed has settled them already.
  PixelRange pixel_range = PixelRange::unknown;
  std::optional<std::int64_t> white_level{};
  /// Labels that are names are numbered by these. So are numbers, if these are numbers too.
  std::vector<std::string> class_labels{};
  /// Other names are no error, but become the classes in the place of those.
  bool takes_other_classes = false;
  /// Folders such as `1` and `2` mean those classes, if the model has so many.
  std::int64_t class_count = 0;
  /// Texts without labels are cut into words, since the model gives each word a tag.
  bool tags_words = false;
  /// Each row is two texts that belong together, and has no label.
  bool pairs = false;

  /// The model takes a table's gaps, categories, dates and text, and scales the numbers itself.
  bool encodes_columns = false;
  /// The formats that its graph was built for, if it has been.
  std::vector<ColumnFormat> column_formats{};
  /// A table's labels decide whether they are classes, amounts or lists of classes.
  bool infers_task = false;

  /// The classes to number labels by, where the data has these names.
  std::vector<std::string> classes_for(std::vector<std::string> names) const;
  /// The classes that are known before any label is read: the model's, if they are numbers.
  std::vector<std::string> numbered_classes() const;
};

Data open_data(const std::string& path, const DataOptions& options, const ModelNeeds& needs);
Data read_table(const std::string& path, const DataOptions& options, const ModelNeeds& needs);

}  // namespace oarlock::io

#include <algorithm>
#include <filesystem>
#include <functional>

#include "base/error_context.h"
#include "data/class_numbers.h"
#include "data/idx.h"
#include "data/image/open_images.h"
#include "data/image/read_image.h"
#include "data/image/splits.h"
#include "data/input_file.h"
#include "data/model_needs.h"
#include "data/open_arrays.h"
#include "data/pixel_range.h"
#include "data/text_tasks/text_tasks.h"
#include "data/unicode.h"
#include "oarlock/io/data.h"

namespace oarlock::io {
namespace {

class WithoutLabel : public Dataset {
 public:
  explicit WithoutLabel(DatasetPtr dataset) : dataset_(std::move(dataset)) {}
  std::int64_t size() const override { return dataset_->size(); }
  Fields batch(const Ints& indices) const override { return {dataset_->batch(indices).front()}; }
  std::optional<std::uint32_t> checksum() const override { return dataset_->checksum(); }

 private:
  DatasetPtr dataset_;
};

class Relabelled : public Dataset {
 public:
  Relabelled(DatasetPtr dataset, std::function<Tensor(Tensor)> relabel)
      : dataset_(std::move(dataset)), relabel_(std::move(relabel)) {}
  std::int64_t size() const override { return dataset_->size(); }
  Fields batch(const Ints& indices) const override {
    Fields fields = dataset_->batch(indices);
    fields.back() = relabel_(fields.back());
    return fields;
  }
  std::optional<std::uint32_t> checksum() const override { return dataset_->checksum(); }

 private:
  DatasetPtr dataset_;
  std::function<Tensor(Tensor)> relabel_;
};

/// In lower case, and looking through ".gz".
std::string extension_of(const std::string& path) {
  const std::filesystem::path name = folded(path);
  return (name.extension() == ".gz" ? name.stem() : name).extension().string();
}

void open_idx(const std::string& path, const DataOptions& options, const ModelNeeds& needs,
              Data& data) {
  const Split other = options.split == Split::train ? Split::test : Split::train;
  const Split split = has_idx_split(path, options.split) ? options.split : other;
  if (split == Split::test && options.split == Split::train) {
    data.notes.push_back(fmt::format("{} has only test files, so those are read", path));
  }
  const Normalization scaling = scaling_of_plain_pixels(path, options, needs, data.schema);
  const auto images = std::make_shared<LabelledImages>(read_idx_folder(path, split, scaling));
  data.dataset = images;
  data.classes = images->classes();
  data.schema.image_shape = images->image_shape();
  const Ints numbers = displaced_numbers(data.schema.classes);
  if (numbers.empty() || options.labels == Labels::none || options.labels == Labels::values) return;
  data.classes = std::ssize(numbers);
  data.dataset = std::make_shared<Relabelled>(
      images, [numbers](const Tensor& labels) { return positions_among(numbers, labels); });
  // A label that names no class must not wait for its batch.
  with_context(path, [&] {
    for (std::int64_t i = 0; i < images->size(); ++i)
      positions_among(numbers, images->batch({i}).back());
  });
}

/// Without a stored range, a note is all that can be said: only pixels are divided by 255.
void compare_with_training_pixels(const std::string& path, DataKind kind, const Schema& trained,
                                  Data& data) {
  if (trained.pixel_range != PixelRange::unknown) {
    if (kind == DataKind::table)
      with_context(path, [&] { expect_pixel_range(*data.dataset, trained); });
  } else if (kind == DataKind::table && !trained.image_shape.empty()) {
    data.notes.push_back(path +
                         ": the model was trained on pixels in [0, 1], and a table's numbers are "
                         "not divided by 255");
  } else if (kind != DataKind::table && trained.image_shape.empty() &&
             !data.schema.image_shape.empty()) {
    data.notes.push_back(
        path + ": pixels are divided by 255, but the model's data was not read as images");
  }
}

void expect_options_apply(const std::string& path, DataKind kind, const DataOptions& options) {
  if (kind != DataKind::arrays && !(options.label.empty() && options.inputs.empty())) {
    fail("{} is no table or .npz, so it has no {}", path,
         options.label.empty() ? "inputs to choose (--columns)" : "label to choose (--label)");
  }
  if (options.delimiter || options.decimal || options.header) {
    fail("a delimiter, a decimal mark and a header apply to tables, but {} is none", path);
  }
  if (!options.encoding.empty() && kind != DataKind::text) {
    fail("--encoding applies to tables and text, but {} is neither", path);
  }
  if (options.standardize && !options.schema) {
    fail("only a table of numbers can be standardised, and {} is none", path);
  }
}

Data open_other_than_table(const std::string& path, DataKind kind, const DataOptions& options,
                           const ModelNeeds& needs) {
  expect_options_apply(path, kind, options);
  if (options.text)
    fail("a tokenizer reads a column of a .csv or .tsv table, which {} is not", path);
  if (options.scaling && kind == DataKind::text) {
    fail("a mean and std apply to images and tables, but {} is neither", path);
  }
  Data data{.schema = options.schema.value_or(
                Schema{.classes = needs.numbered_classes(),
                       .scaling = options.scaling.value_or(Normalization{}),
                       .channels_last = options.channels_last.value_or(false),
                       .image_fit = needs.image_fit})};
  if (kind == DataKind::idx) open_idx(path, options, needs, data);
  if (kind == DataKind::images) open_images(path, options, needs, data);
  if (kind == DataKind::arrays)
    open_arrays(path, extension_of(path) == ".npy", options, needs, data);
  if (kind == DataKind::text) {
    data.dataset = std::make_shared<ByteText>(path, options.text_length, options.encoding);
    data.classes = 256;
  }
  if (options.labels == Labels::none && (kind == DataKind::idx || kind == DataKind::text)) {
    data.dataset = std::make_shared<WithoutLabel>(data.dataset);
  }
  if (data.dataset->size() == 0) fail("{} holds no samples", path);
  if (options.labels == Labels::binary && data.classes > 2) {
    fail("{} has {} classes, but bce needs the labels 0 and 1", path, data.classes);
  }
  return data;
}

}  // namespace

DataKind data_kind(const std::string& path) {
  std::error_code error;
  if (!std::filesystem::exists(std::filesystem::status(path, error))) {
    fail("cannot open {}: {}", path, error.message());
  }
  if (is_folder(path)) {
    const bool idx = has_idx_split(path, Split::train) || has_idx_split(path, Split::test);
    return idx ? DataKind::idx : DataKind::images;
  }
  if (has_image_name(path)) return DataKind::images;
  const std::string type = extension_of(path);
  if (type == ".npz" || type == ".npy") return DataKind::arrays;
  // The table reader tells how to export a workbook.
  for (const char* table : {".csv", ".tsv", ".tab", ".xlsx", ".xls", ".ods"}) {
    if (type == table) return DataKind::table;
  }
  return DataKind::text;
}

bool has_test_split(const std::string& path) {
  if (!is_folder(path)) return false;
  if (has_idx_split(path, Split::train)) return has_idx_split(path, Split::test);
  return has_image_test_split(path);
}

Data open_data(const std::string& path, const DataOptions& options) {
  return open_data(path, options, {});
}

Data open_data(const std::string& path, const DataOptions& options, const ModelNeeds& needs) {
  const DataKind kind = data_kind(path);
  if (options.text && (kind == DataKind::table || kind == DataKind::text)) {
    if (needs.pairs) return open_pairs(path, options);
    if (std::optional<Data> tagged = open_tagging(path, options, needs)) return *tagged;
    return read_table(path, options, needs);
  }
  Data data = kind == DataKind::table ? read_table(path, options, needs)
                                      : open_other_than_table(path, kind, options, needs);
  if (options.schema) compare_with_training_pixels(path, kind, *options.schema, data);
  return data;
}

}  // namespace oarlock::io

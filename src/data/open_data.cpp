#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>

#include "base/error_context.h"
#include "base/ints.h"
#include "data/idx.h"
#include "data/image/image_folder.h"
#include "data/input_file.h"
#include "data/probabilities.h"
#include "data/scaling.h"
#include "data/unicode.h"
#include "oarlock/io/data.h"
#include "oarlock/io/image.h"
#include "oarlock/io/npy.h"

namespace oarlock::io {
namespace {

class WithoutLabel : public Dataset {
 public:
  explicit WithoutLabel(DatasetPtr dataset) : dataset_(std::move(dataset)) {}
  std::int64_t size() const override { return dataset_->size(); }
  Fields batch(const Ints& indices) const override { return {dataset_->batch(indices).front()}; }

 private:
  DatasetPtr dataset_;
};

class Relabelled : public Dataset {
 public:
  Relabelled(DatasetPtr dataset, Ints new_labels)
      : dataset_(std::move(dataset)), new_labels_(std::move(new_labels)) {}
  std::int64_t size() const override { return dataset_->size(); }
  Fields batch(const Ints& indices) const override {
    Fields fields = dataset_->batch(indices);
    for (std::int64_t& label : fields.back().span<std::int64_t>()) label = new_labels_[label];
    return fields;
  }

 private:
  DatasetPtr dataset_;
  Ints new_labels_;
};

Ints class_numbers(const std::string& path, const std::vector<std::string>& folders) {
  Ints numbers;
  for (const std::string& name : folders) {
    std::uint32_t number = 0;
    const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), number);
    if (error != std::errc() || end != name.data() + name.size()) {
      fail(
          "{} has a folder {}, but the model's classes have numbers and no names: name the folders "
          "0, 1 and so on, or give the model a new head (--classes)",
          path, excerpt(name));
    }
    numbers.push_back(number);
  }
  return numbers;
}

/// In lower case, and looking through ".gz".
std::string extension_of(const std::string& path) {
  const std::filesystem::path name = folded(path);
  return (name.extension() == ".gz" ? name.stem() : name).extension().string();
}

void open_idx(const std::string& path, const DataOptions& options, Data& data) {
  const Split other = options.split == Split::train ? Split::test : Split::train;
  const Split split = has_idx_split(path, options.split) ? options.split : other;
  if (split == Split::test && options.split == Split::train) {
    data.notes.push_back(fmt::format("{} has only test files, so those are read", path));
  }
  const auto images =
      std::make_shared<LabelledImages>(read_idx_folder(path, split, data.schema.scaling));
  data.dataset = images;
  data.classes = images->classes();
  data.schema.image_shape = images->image_shape();
}

void open_images(const std::string& path, const DataOptions& options, Data& data) {
  std::string folder = image_split_folder(path, options.split);
  if (folder.empty()) folder = image_split_folder(path, Split::train);
  if (!folder.empty()) data.notes.push_back(fmt::format("the images are those of {}", folder));
  Schema& schema = data.schema;
  const auto images = std::make_shared<ImageFolder>(
      folder.empty() ? path : folder,
      ImageFolderOptions{schema.image_shape.empty() ? options.image_shape : schema.image_shape,
                         schema.classes, options.labels != Labels::none});
  schema.image_shape = images->image_shape();
  data.notes.insert(data.notes.end(), images->notes().begin(), images->notes().end());
  data.sample_names = images->paths();
  data.dataset = std::make_shared<Transformed>(images, normalize(schema.scaling));
  if (options.schema && schema.classes.empty() && options.labels != Labels::none) {
    const Ints numbers = class_numbers(path, images->classes());
    data.dataset = std::make_shared<Relabelled>(data.dataset, numbers);
    data.classes = std::ranges::max(numbers) + 1;
  } else {
    schema.classes = images->classes();
    data.classes = std::ssize(schema.classes);
  }
}

Fields read_arrays(const std::string& path, const DataOptions& options, Data& data) {
  const bool labelled = options.labels != Labels::none;
  if (extension_of(path) == ".npy") {
    if (labelled) fail("{} has no labels: save the inputs and 'label' in one .npz", path);
    return {read_npy(path)};
  }
  std::vector<std::string> names = npz_names(path);
  std::string label = options.label;
  if (data.schema.label.empty()) data.schema.label = label;
  if (label.empty()) {
    label = std::ranges::count(names, data.schema.label) > 0 ? data.schema.label : "label";
  }
  const bool has_label = std::erase(names, label) > 0;
  if (names.size() == 1 && options.inputs.size() == 1 && (has_label || !labelled)) {
    if (names != options.inputs) {
      data.notes.push_back(fmt::format("{}: the array {} is the input {}", path, listed(names),
                                       listed(options.inputs)));
    }
  } else if (!options.inputs.empty()) {
    names = options.inputs;
  }
  if (names.empty()) fail("{} has no array of inputs", path);
  if (labelled) names.push_back(label);
  Fields fields;
  for (const auto& [name, array] : read_npz(path, names)) {
    if (array.shape().empty()) fail("the array '{}' of {} has no axis of samples", name, path);
    if (!fields.empty() && array.shape()[0] != fields[0].shape()[0]) {
      fail("{}: '{}' has {} samples, but '{}' has {}", path, names[0], fields[0].shape()[0], name,
           array.shape()[0]);
    }
    fields.push_back(array);
  }
  return fields;
}

/// Whole numbers that were saved as floats are classes too. Rows of floats are soft labels.
Tensor as_labels(const Tensor& labels, Labels kind, std::int64_t& classes) {
  if (kind != Labels::classes ||
      (is_floating(labels.dtype()) && labels.size() != labels.shape()[0])) {
    expect_probabilities(labels, kind);
    return labels.converted(float32);
  }
  for (std::int64_t i = 0; is_floating(labels.dtype()) && i < labels.size(); ++i) {
    if (const double label = labels.at(i); label != std::floor(label)) {
      fail("the label {:g} is not a class; to predict amounts, choose the loss mse", label);
    }
  }
  const Tensor whole = labels.converted(int64);
  for (const std::int64_t label : whole.span<std::int64_t>()) {
    classes = std::max(classes, checked_add(label, 1));
  }
  return whole;
}

Tensor with_channels_first(const Tensor& images) {
  const Ints& shape = images.shape();
  Tensor result = Tensor::uninitialized({shape[0], shape[3], shape[1], shape[2]}, images.dtype());
  const std::int64_t pixels = shape[1] * shape[2];
  const auto copy = [&](auto in, auto out) {
    for (std::int64_t i = 0; i < images.size(); ++i) {
      const std::int64_t plane = i / pixels;
      out[i] = in[(plane / shape[3] * pixels + i % pixels) * shape[3] + plane % shape[3]];
    }
  };
  if (images.dtype() == uint8) {
    copy(images.span<const std::uint8_t>(), result.span<std::uint8_t>());
  } else {
    copy(images.span<const float>(), result.span<float>());
  }
  return result;
}

Tensor as_pixels(const Tensor& array) {
  return array.dtype() == uint8 ? array : array.converted(float32);
}

/// Flat rows are images too, if their `known` shape says so.
Tensor as_images(const Tensor& array, const Ints& known) {
  Ints shape = array.shape();
  if (shape.size() == 2 && known.size() == 3 && shape[1] == element_count(known)) {
    return as_pixels(array).reshaped({shape[0], known[0], known[1], known[2]});
  }
  if (shape.size() == 3) shape.insert(shape.begin() + 1, 1);
  if (shape.size() != 4) {
    fail("images must be [N, H, W], [N, C, H, W] or [N, H, W, C], not {}",
         to_string(array.shape()));
  }
  const Tensor images = as_pixels(array).reshaped(shape);
  return shape[1] > 4 && shape[3] <= 4 ? with_channels_first(images) : images;
}

/// Rows in an array are scaled as they would be in a table.
Tensor as_rows(const Tensor& array, const Normalization& scaling) {
  if (scaling.mean == Normalization().mean && scaling.std == Normalization().std) return array;
  if (array.shape().size() != 2) {
    fail("a mean and std apply to images and to rows of numbers, not to {}",
         to_string(array.shape()));
  }
  return scaled_rows(array.converted(float64).span<const double>(), array.shape()[1], scaling);
}

void open_arrays(const std::string& path, const DataOptions& options, Data& data) {
  Fields fields = read_arrays(path, options, data);
  const Ints known =
      data.schema.image_shape.empty() ? options.image_shape : data.schema.image_shape;
  const bool images =
      options.as_images || !known.empty() || (options.scaling && fields[0].shape().size() == 4);
  with_context(path, [&] {
    for (Tensor& field : fields) {
      // No bytes vouch for the other sizes of an empty array.
      if (field.size() == 0) fail("an array of {} holds no samples", to_string(field.shape()));
      if (is_floating(field.dtype())) field = field.converted(float32);
    }
    if (options.labels != Labels::none) {
      fields.back() = as_labels(fields.back(), options.labels, data.classes);
    }
    fields[0] = images ? as_images(fields[0], known) : as_rows(fields[0], data.schema.scaling);
    data.dataset = std::make_shared<TensorDataset>(fields);
  });
  if (!images) return;
  data.schema.image_shape.assign(fields[0].shape().begin() + 1, fields[0].shape().end());
  data.dataset = std::make_shared<Transformed>(data.dataset, normalize(data.schema.scaling));
}

/// Pixels are divided by 255, and other numbers are not.
void note_other_kind(const std::string& path, DataKind kind, const Schema& trained, Data& data) {
  if (kind == DataKind::table && !trained.image_shape.empty()) {
    data.notes.push_back(path +
                         ": the model was trained on pixels in [0, 1], and a table's numbers are "
                         "not divided by 255");
  } else if (kind != DataKind::table && trained.image_shape.empty() &&
             !data.schema.image_shape.empty()) {
    data.notes.push_back(
        path + ": pixels are divided by 255, but the model's data was not read as images");
  }
}

Data open_other_than_table(const std::string& path, DataKind kind, const DataOptions& options) {
  if (options.text)
    fail("a tokenizer reads a column of a .csv or .tsv table, which {} is not", path);
  if (options.scaling && kind == DataKind::text) {
    fail("a mean and std apply to images and tables, but {} is neither", path);
  }
  Data data{.schema = options.schema.value_or(
                Schema{.scaling = options.scaling.value_or(Normalization{})})};
  if (kind == DataKind::idx) open_idx(path, options, data);
  if (kind == DataKind::images) open_images(path, options, data);
  if (kind == DataKind::arrays) open_arrays(path, options, data);
  if (kind == DataKind::text) {
    data.dataset = std::make_shared<ByteText>(path, options.text_length);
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
  return !image_split_folder(path, Split::test).empty();
}

Data open_data(const std::string& path, const DataOptions& options) {
  const DataKind kind = data_kind(path);
  Data data = kind == DataKind::table ? read_table(path, options)
                                      : open_other_than_table(path, kind, options);
  if (options.schema) note_other_kind(path, kind, *options.schema, data);
  return data;
}

}  // namespace oarlock::io

#include "data/image/open_images.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <exception>
#include <map>

#include "base/error.h"
#include "base/parallel.h"
#include "data/class_numbers.h"
#include "data/image/augment.h"
#include "data/image/read_image.h"
#include "data/image/splits.h"
#include "data/indices.h"
#include "data/input_file.h"
#include "data/pixel_range.h"
#include "data/unicode.h"
#include "oarlock/io/image.h"

namespace oarlock::io {
namespace {

using Names = std::vector<std::string>;
/// Why each file cannot be read, by its index.
using Faults = std::map<std::int64_t, std::string>;

/// Decodes a file only when its sample is asked for, so the number of files costs no memory.
class ImageFiles : public SampleDataset {
 public:
  ImageFiles(std::shared_ptr<const ImageFolder> folder, std::int64_t white_level, Transform prepare,
             const Tensor& labels, Faults bad)
      : folder_(std::move(folder)),
        white_level_(white_level),
        prepare_(std::move(prepare)),
        bad_(std::move(bad)) {
    if (labels.defined()) labels_.emplace(Fields{labels});
  }

  std::int64_t size() const override { return folder_->size(); }
  std::optional<std::uint32_t> checksum() const override { return folder_->checksum(); }

  Fields sample(std::int64_t index) const override {
    check_indices({index}, size());
    if (bad_.contains(index)) return {prepare_(Tensor(folder_->image_shape(), uint8))};
    Fields fields = {prepare_(
        read_image_with_depth(folder_->paths()[index], folder_->image_shape()[0], white_level_))};
    if (labels_) fields.push_back(labels_->sample(index).front());
    return fields;
  }

 private:
  std::shared_ptr<const ImageFolder> folder_;
  std::int64_t white_level_;
  Transform prepare_;
  Faults bad_;
  std::optional<TensorDataset> labels_;
};

/// What a pass over the files has found.
struct Survey {
  bool has_16_bits = false;
  std::int64_t brightest = 0;
  /// Whether an image has another size than the model takes.
  bool needs_resizing = false;
  Faults unreadable;

  void add(const Survey& other) {
    has_16_bits = has_16_bits || other.has_16_bits;
    brightest = std::max(brightest, other.brightest);
    needs_resizing = needs_resizing || other.needs_resizing;
    unreadable.insert(other.unreadable.begin(), other.unreadable.end());
  }
};

/// `white` is the level that training has settled, or 0.
Survey survey_of(const ImageFolder& images, Decode how_much, std::int64_t white) {
  const Ints& shape = images.image_shape();
  const int tasks = static_cast<int>(std::min<std::int64_t>(default_thread_count(), images.size()));
  std::vector<Survey> parts(tasks);
  parallel_for(images.size(), tasks, [&](Range range, int task) {
    for (std::int64_t i = range.begin; i < range.end; ++i) {
      try {
        const ImageFacts facts = inspect_image(images.paths()[i], how_much);
        if (white > 0 && facts.brightest > 2 * white) {
          fail("{} has pixels up to {}, but the model was trained on images of up to {}",
               images.paths()[i], facts.brightest, white);
        }
        parts[task].add({facts.has_16_bits, facts.brightest,
                         facts.shape[1] != shape[1] || facts.shape[2] != shape[2]});
      } catch (const std::exception& error) {
        parts[task].unreadable[i] = error.what();
      }
    }
  });
  Survey all;
  for (const Survey& part : parts) all.add(part);
  return all;
}

/// Names many at once, so that they need not be found one run at a time.
void expect_readable(const Faults& unreadable) {
  if (unreadable.empty()) return;
  if (unreadable.size() == 1) fail("{}", unreadable.begin()->second);
  constexpr int kMostNamed = 20;
  std::string causes;
  int named = 0;
  for (const auto& fault : unreadable) {
    if (named++ < kMostNamed) causes += "\n  " + fault.second;
  }
  fail("{} images cannot be read, so repair or remove them:{}", unreadable.size(), causes);
}

/// Cameras and scanners store 10, 12 or 14 bits in files of 16. Only training chooses the level by
/// the images, so that a prediction never depends on the files beside its own.
void settle_white_level(const Survey& survey, const DataOptions& options, const ModelNeeds& needs,
                        Data& data) {
  if (!survey.has_16_bits) return;
  std::int64_t& white = data.schema.white_level;
  if (!options.schema) {
    const bool trains = options.labels != Labels::none && options.split == Split::train;
    const auto bits =
        std::bit_width(static_cast<std::uint64_t>(std::max<std::int64_t>(survey.brightest, 255)));
    white = needs.white_level.value_or(trains ? (std::int64_t{1} << bits) - 1 : kFullWhite);
  }
  if (white == 0) {
    data.notes.emplace_back(
        "16-bit images are rounded to 8 bits, as the training images had no more");
  } else if (survey.brightest > white) {
    data.notes.push_back(fmt::format(
        "some pixels reach {}, but those in training did not exceed {}", survey.brightest, white));
  } else if (!options.schema) {
    data.notes.push_back(fmt::format("the pixels of 16-bit images are divided by {}", white));
  }
}

Ints folder_numbers(const std::string& path, const Names& folders) {
  Ints numbers;
  for (const std::string& name : folders) {
    numbers.push_back(number_named(name).value_or(-1));
    if (numbers.back() >= 0) continue;
    fail(
        "{} has a folder {}, but the model's classes have numbers and no names: name the folders "
        "0, 1 and so on, or if it is an ONNX file, give it a new head (--classes)",
        path, excerpt(name));
  }
  return numbers;
}

/// The label of each folder, where the model's classes have no names and the folders number them.
Ints numbers_of_folders(const std::string& path, const Names& folders, const DataOptions& options,
                        const ModelNeeds& needs) {
  if (options.schema) return folder_numbers(path, folders);
  Ints numbers = displaced_numbers(folders);
  const auto is_class = [&](std::int64_t n) { return n >= 0 && n < needs.class_count; };
  if (!std::ranges::all_of(numbers, is_class)) numbers.clear();
  return numbers;
}

/// Folders such as `20` and `37.5` mean those amounts, as the cells of a table would.
Tensor amounts_of(const std::string& path, const ImageFolder& images) {
  std::vector<float> by_folder;
  for (const std::string& name : images.classes()) {
    float& amount = by_folder.emplace_back();
    const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), amount);
    if (error == std::errc() && end == name.data() + name.size() && std::isfinite(amount)) continue;
    fail(
        "{} has a folder {}, but for the loss mse each folder's name must be the amount to "
        "predict. For classes, use --loss cross_entropy",
        path, excerpt(name));
  }
  std::vector<float> amounts;
  for (const std::int64_t folder : images.labels()) amounts.push_back(by_folder[folder]);
  return {{images.size(), 1}, amounts};
}

/// Also enters the classes into the schema, unless it has them.
Tensor labels_of(const std::string& path, const ImageFolder& images, const DataOptions& options,
                 const ModelNeeds& needs, Data& data) {
  Names& classes = data.schema.classes;
  Ints labels = images.labels();
  if (classes.empty()) {
    if (options.labels == Labels::values) return amounts_of(path, images);
    Ints by_folder = numbers_of_folders(path, images.classes(), options, needs);
    if (by_folder.empty()) {
      classes = needs.classes_for(images.classes());
      for (const std::string& name : images.classes())
        by_folder.push_back(std::ranges::find(classes, name) - classes.begin());
    }
    data.classes = std::ranges::max(by_folder) + 1;
    for (std::int64_t& label : labels) label = by_folder[label];
  }
  return {{images.size()}, labels};
}

}  // namespace

void open_images(const std::string& path, const DataOptions& options, const ModelNeeds& needs,
                 Data& data) {
  Schema& schema = data.schema;
  const bool labelled = options.labels != Labels::none;
  if (labelled && !is_folder(path)) {
    fail("{} is one image, so it has no label: give a folder with a folder for each class", path);
  }
  const Transform scale = normalize(scaling_of_plain_pixels(path, options, needs, schema));
  if (!needs.takes_other_classes && !options.schema) schema.classes = needs.class_labels;
  const std::string folder =
      image_folder_for(path, options.split, labelled, schema.classes, data.notes);
  if (folder != path) data.notes.push_back(fmt::format("the images are those of {}", folder));
  Ints shape = schema.image_shape.empty() ? options.image_shape : schema.image_shape;
  if (shape.empty()) shape = needs.image_shape;
  const auto images =
      std::make_shared<ImageFolder>(folder, ImageFolderOptions{shape, schema.classes, labelled});
  data.notes.insert(data.notes.end(), images->notes().begin(), images->notes().end());
  data.sample_names = images->paths();
  schema.image_shape = shape = images->image_shape();

  // A damaged file must not end a run in its last hour, nor cost the predictions of the others.
  const bool keeps_bad = !labelled && options.keep_bad_samples;
  const std::int64_t white = options.schema ? schema.white_level : needs.white_level.value_or(0);
  const Survey survey = survey_of(
      *images, labelled || keeps_bad || white > 0 ? Decode::check : Decode::header, white);
  if (!keeps_bad) expect_readable(survey.unreadable);
  data.bad_samples = survey.unreadable;
  settle_white_level(survey, options, needs, data);
  if (options.crop_images && !options.schema && schema.image_fit.resize.empty()) {
    schema.image_fit.covers = true;
    if (survey.needs_resizing)
      data.notes.push_back(fmt::format(
          "each image is resized to cover {}x{}, and its centre is cut out", shape[1], shape[2]));
  }

  if (labelled) data.labels = labels_of(path, *images, options, needs, data);
  data.classes = std::max(data.classes, std::ssize(schema.classes));
  const auto seen_through = [&](const Transform& view) {
    return std::make_shared<ImageFiles>(images, schema.white_level, compose({view, scale}),
                                        data.labels, data.bad_samples);
  };
  data.dataset = seen_through(fit_image(shape[1], shape[2], schema.image_fit));
  if (labelled) data.augmented = seen_through(random_view(shape, schema.image_fit));
}

}  // namespace oarlock::io

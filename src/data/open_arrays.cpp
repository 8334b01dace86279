#include "data/open_arrays.h"

#include <algorithm>
#include <cmath>

#include "base/error_context.h"
#include "base/ints.h"
#include "data/class_numbers.h"
#include "data/pixel_range.h"
#include "data/probabilities.h"
#include "data/scaling.h"
#include "data/unicode.h"
#include "formats/npy.h"
#include "oarlock/io/image.h"
#include "oarlock/io/npy.h"

namespace oarlock::io {
namespace {

Fields read_archive(const std::string& path, const DataOptions& options, Data& data) {
  const bool labelled = options.labels != Labels::none;
  std::vector<std::string> names = npz_names(path);
  const auto has = [&](const std::string& name) { return std::ranges::count(names, name) > 0; };
  Schema& schema = data.schema;
  std::string label = options.label;
  for (const std::string& known : {schema.label_array, schema.label}) {
    if (label.empty() && has(known)) label = known;
  }
  if (label.empty()) label = "label";
  const bool has_label = std::erase(names, label) > 0;
  if (names.size() == 1 && options.inputs.size() == 1 && (has_label || !labelled)) {
    if (names != options.inputs) {
      data.notes.push_back(fmt::format("{}: the array {} is the input {}", path, listed(names),
                                       listed(options.inputs)));
    }
  } else if (!options.inputs.empty()) {
    names = options.inputs;
  } else if (!schema.arrays.empty() && std::ranges::all_of(schema.arrays, has)) {
    names = schema.arrays;
  }
  if (names.empty()) fail("{} has no array of inputs", path);
  // Among `x_train` and `x_test`, the name of a lone input would pick the wrong one.
  if (names.size() > 1) schema.arrays = names;
  if (labelled) schema.label_array = label;
  if (labelled) names.push_back(label);
  Fields fields;
  for (const auto& [name, array] : formats::read_npz(path, names, options.precision != float64)) {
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
    return labels.dtype() == float64 ? labels : labels.converted(float32);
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

/// Transposes one image at a time within the same memory, so that the array is never held twice.
template <class Pixel>
Tensor with_channels_first(const Tensor& images) {
  const Ints& shape = images.shape();
  const std::int64_t pixels = shape[1] * shape[2];
  std::vector<Pixel> stored(pixels * shape[3]);
  Pixel* out = images.span<Pixel>().data();
  for (std::int64_t image = 0; image < shape[0]; ++image) {
    std::copy_n(out, stored.size(), stored.data());
    for (std::int64_t channel = 0; channel < shape[3]; ++channel) {
      for (std::int64_t i = 0; i < pixels; ++i) *out++ = stored[i * shape[3] + channel];
    }
  }
  return images.reshaped({shape[0], shape[3], shape[1], shape[2]});
}

bool stores_channels_last(const Ints& shape, const Schema& schema) {
  return shape.size() == 4 && shape[3] <= 4 && (shape[1] > 4 || schema.channels_last);
}

/// Rows in an array are scaled as they would be in a table.
Tensor as_rows(const Tensor& array, const Normalization& scaling, DType precision) {
  if (is_identity(scaling)) return array;
  if (array.shape().size() != 2) {
    fail("a mean and std apply to images and to rows of numbers, not to {}",
         to_string(array.shape()));
  }
  return scaled_rows(array, scaling, precision);
}

/// Makes [N, C, H, W] of the array, and enters its shape and its order into the schema.
Tensor read_images(const std::string& path, const Tensor& array, bool is_mapped,
                   const DataOptions& options, Data& data) {
  Schema& schema = data.schema;
  const bool settled = !schema.image_shape.empty();
  const Ints known = settled ? schema.image_shape : options.image_shape;
  Ints shape = array.shape();
  const bool flat = shape.size() == 2 && known.size() == 3 && shape[1] == element_count(known);
  if (shape.size() == 3) shape.insert(shape.begin() + 1, 1);
  if (!flat && shape.size() != 4) {
    fail("images must be [N, H, W], [N, C, H, W] or [N, H, W, C], not {}",
         to_string(array.shape()));
  }
  bool channels_last = stores_channels_last(array.shape(), schema);
  if (!settled && !(options.schema && schema.pixel_range != PixelRange::unknown))
    schema.channels_last = options.channels_last.value_or(channels_last);
  if (flat) {
    channels_last = schema.channels_last;
    shape = channels_last ? Ints{shape[0], known[1], known[2], known[0]}
                          : Ints{shape[0], known[0], known[1], known[2]};
    if (known[0] > 1) {
      data.notes.push_back(fmt::format("{}: each row is taken for an image in the order {}", path,
                                       channels_last ? "[H, W, C]" : "[C, H, W]"));
    }
  }
  if (is_integer(array.dtype()) && array.dtype() != uint8) {
    data.notes.push_back(fmt::format("{}: the pixels are {}, and only uint8 is divided by 255",
                                     path, to_string(array.dtype())));
  }
  Tensor images = (array.dtype() == uint8 ? array : array.converted(float32)).reshaped(shape);
  if (channels_last) {
    if (is_mapped) images = images.clone();
    images = images.dtype() == uint8 ? with_channels_first<std::uint8_t>(images)
                                     : with_channels_first<float>(images);
  }
  schema.image_shape.assign(images.shape().begin() + 1, images.shape().end());
  return images;
}

Tensor read_labels(Tensor labels, Labels kind, Data& data) {
  const Ints numbers = displaced_numbers(data.schema.classes);
  const bool soft = is_floating(labels.dtype()) && labels.size() != labels.shape()[0];
  if (!numbers.empty() && kind != Labels::values && !soft)
    labels = positions_among(numbers, labels);
  return as_labels(labels, kind, data.classes);
}

bool holds_images(const std::string& path, const Tensor& array, const DataOptions& options,
                  const ModelNeeds& needs, Data& data) {
  const std::size_t rank = array.shape().size();
  const bool bytes = array.dtype() == uint8;
  if (options.as_images || !data.schema.image_shape.empty() || !options.image_shape.empty() ||
      (options.scaling && (rank == 4 || (rank == 3 && bytes)))) {
    return true;
  }
  const std::optional<ImageArrays>& rule = needs.image_arrays;
  if (!rule || rank < rule->least_rank || (rule->only_uint8 && !bytes)) return false;
  // A schema with a scaling and no image shape is that of rows.
  if (options.schema && !is_identity(data.schema.scaling)) return false;
  if (rule->only_uint8 && data.schema.pixel_range != PixelRange::bytes)
    data.notes.push_back(path + ": the uint8 pixels are divided by 255");
  return true;
}

/// Floats for a model with inputs of its own are fed as they are. They may still be images, so
/// their range and order are stored for the image files that may follow.
void follow_unconverted_images(const Tensor& array, const DataOptions& options,
                               const ModelNeeds& needs, Schema& schema) {
  const Ints& shape = array.shape();
  if (!needs.image_arrays || shape.size() < 3 || shape.size() > 4) return;
  const bool channels_last = stores_channels_last(shape, schema);
  if (!options.schema) schema.channels_last = channels_last;
  const bool has_colours = shape.size() == 4 && shape[channels_last ? 3 : 1] > 1;
  if (has_colours && schema.pixel_range != PixelRange::unknown &&
      channels_last != schema.channels_last) {
    fail("the model was trained on arrays in the order {}, which {} is not",
         schema.channels_last ? "[N, H, W, C]" : "[N, C, H, W]", to_string(shape));
  }
  follow_pixel_range(array, options, needs, schema);
}

}  // namespace

void open_arrays(const std::string& path, bool lone, const DataOptions& options,
                 const ModelNeeds& needs, Data& data) {
  const bool labelled = options.labels != Labels::none;
  if (lone && labelled) fail("{} has no labels: save the inputs and 'label' in one .npz", path);
  Fields fields = lone ? Fields{formats::read_npy(path, options.precision != float64)}
                       : read_archive(path, options, data);
  const bool images = holds_images(path, fields[0], options, needs, data);
  const bool plain_pixels = images && fields[0].dtype() == uint8;
  const Normalization scaling = plain_pixels
                                    ? scaling_of_plain_pixels(path, options, needs, data.schema)
                                    : data.schema.scaling;
  with_context(path, [&] {
    for (Tensor& field : fields) {
      // No bytes vouch for the other sizes of an empty array.
      if (field.size() == 0) fail("an array of {} holds no samples", to_string(field.shape()));
      if (is_floating(field.dtype()) && field.dtype() != options.precision)
        field = field.converted(float32);
    }
    if (labelled) fields.back() = read_labels(fields.back(), options.labels, data);
    if (images && !plain_pixels) follow_pixel_range(fields[0], options, needs, data.schema);
    if (!images) follow_unconverted_images(fields[0], options, needs, data.schema);
    fields[0] = images ? read_images(path, fields[0], lone, options, data)
                       : as_rows(fields[0], data.schema.scaling, options.precision);
    data.dataset = std::make_shared<TensorDataset>(fields);
  });
  if (images) {
    data.dataset = std::make_shared<Transformed>(data.dataset, normalize(scaling));
  }
}

}  // namespace oarlock::io

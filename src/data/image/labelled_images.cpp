#include <algorithm>

#include "base/error.h"
#include "base/ints.h"
#include "data/scaling.h"

namespace oarlock::io {
namespace {

Fields checked_fields(const Tensor& images, const Tensor& labels) {
  Ints shape = images.shape();
  if (shape.size() == 3) shape.insert(shape.begin() + 1, 1);
  if (shape.size() != 4 || std::count(shape.begin() + 1, shape.end(), 0) > 0) {
    fail("images must be [N, H, W] or [N, C, H, W], not {}", to_string(images.shape()));
  }
  if (labels.shape().empty() || labels.shape()[0] != labels.size() || !is_integer(labels.dtype())) {
    fail("labels must be one integer for each image, not {}{}", to_string(labels.dtype()),
         to_string(labels.shape()));
  }
  if (labels.size() != shape[0]) fail("there are {} images but {} labels", shape[0], labels.size());
  const Tensor pixels = images.dtype() == uint8 ? images : images.converted(float32);
  return {pixels.reshaped(shape), labels.converted(int64).reshaped({shape[0]})};
}

}  // namespace

LabelledImages::LabelledImages(const Tensor& images, const Tensor& labels,
                               const Normalization& scaling)
    : rows_(checked_fields(images, labels)), image_shape_(rows_.batch({})[0].shape()) {
  image_shape_.erase(image_shape_.begin());
  // Without an image, nothing vouches for the count of channels.
  if (size() > 0) scaling_ = spread(scaling, image_shape_[0], "channel");
  const Tensor wide = labels.converted(int64);
  for (const std::int64_t label : wide.span<std::int64_t>()) {
    if (label < 0) fail("a label cannot be negative, but one is {}", label);
    classes_ = std::max(classes_, checked_add(label, 1));
  }
}

Fields LabelledImages::batch(const Ints& indices) const {
  Fields fields = rows_.batch(indices);
  fields[0] = normalized(fields[0], scaling_);
  return fields;
}

}  // namespace oarlock::io

#pragma once

#include <functional>
#include <string>
#include <vector>

#include "oarlock/io.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock::io {

/// A PNG, JPEG, WebP, TIFF, GIF, BMP or PNM file as uint8 [C, H, W], as a viewer shows it: upright,
/// and on white where it is transparent. `channels` is 1 for grey, 3 for RGB, or 0 for whichever
/// the file has.
Tensor read_image(const std::string& path, std::int64_t channels = 0);

/// Those below take an image, uint8 or float32 [C, H, W], and leave it as it is. The random ones
/// draw from `random_bits`.
using Transform = std::function<Tensor(const Tensor&)>;

/// Bilinear, and averaging when it shrinks.
Transform resize(std::int64_t height, std::int64_t width);
Transform center_crop(std::int64_t height, std::int64_t width);
/// From the image with `padding` zeros on each side.
Transform random_crop(std::int64_t height, std::int64_t width, std::int64_t padding = 0);
Transform random_horizontal_flip(double probability = 0.5);
Transform random_vertical_flip(double probability = 0.5);
/// Gives float32.
Transform normalize(Normalization scaling = {});
Transform compose(std::vector<Transform> steps);

/// How a photo of any size gets the size that a model takes: it is resized, and then its centre is
/// cut out. By default it is only stretched.
struct ImageFit {
  /// The length that the shorter side gets, or a height and a width. By default the final size.
  Ints resize{};
  /// Pillow's bicubic filter, in place of the bilinear one.
  bool bicubic = false;
  /// An odd margin is halved to the even neighbour, as torchvision does, instead of rounded down.
  bool rounds_to_even = false;
  /// Without `resize`: the photo keeps its proportions, and just covers the final size.
  bool covers = false;

  friend bool operator==(const ImageFit&, const ImageFit&) = default;
};

Transform fit_image(std::int64_t height, std::int64_t width, const ImageFit& fit);

/// Another data set, with a transform applied to the first field of each sample.
class Transformed : public SampleDataset {
 public:
  Transformed(DatasetPtr dataset, Transform transform);
  std::int64_t size() const override { return dataset_->size(); }
  Fields sample(std::int64_t index) const override;
  std::optional<std::uint32_t> checksum() const override { return dataset_->checksum(); }

 private:
  DatasetPtr dataset_;
  Transform transform_;
};

struct ImageFolderOptions {
  /// [C, H, W] of every sample. By default RGB unless all images are grey, and their own size; if
  /// sizes differ, the commonest, shrunk to at most 224 a side.
  Ints image_shape{};
  /// Class names in the order of their labels. By default the folders' names, sorted.
  std::vector<std::string> classes{};
  /// Without labels, the images may lie anywhere in the folder.
  bool labelled = true;
  ImageFit fit{};
};

/// A folder with one folder of images for each class. Fields: a uint8 image and an int64 label.
/// Each image is decoded when it is asked for.
class ImageFolder : public SampleDataset {
 public:
  explicit ImageFolder(const std::string& folder, ImageFolderOptions options = {});
  std::int64_t size() const override { return std::ssize(paths_); }
  Fields sample(std::int64_t index) const override;
  /// Of each image's label and file size, so that no file has to be read.
  std::optional<std::uint32_t> checksum() const override;

  const Ints& image_shape() const { return options_.image_shape; }
  const std::vector<std::string>& classes() const { return options_.classes; }
  const std::vector<std::string>& paths() const { return paths_; }
  const Ints& labels() const { return labels_; }
  /// What was skipped or decided, for the user to see.
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  void assign_labels(const std::string& folder, const std::vector<std::string>& names);

  ImageFolderOptions options_;
  std::vector<std::string> paths_;
  Ints labels_;
  std::vector<std::string> notes_;
};

}  // namespace oarlock::io

OARLOCK_API_END

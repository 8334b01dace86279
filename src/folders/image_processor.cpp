// preprocessor_config.json: how Transformers turns a photo into a model's input.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "folders/description.h"

namespace oarlock::folders {
namespace {

// Pillow's numbers for its filters.
constexpr std::int64_t kBilinear = 2;
constexpr std::int64_t kBicubic = 3;

/// A class of image processor, and its defaults.
struct Processor {
  std::string name;
  /// The family that uses it unless the file names another.
  std::string model_type;
  std::int64_t size = 224;
  /// Whether a lone number is both sides, or the shorter one.
  bool square = false;
  bool crops = false;
  std::int64_t filter = kBicubic;
  io::Normalization scaling{{0.5}, {0.5}};
};

Processor processor_of(const Config& config, const std::string& model_type) {
  const std::vector<Processor> processors = {
      {.name = "ViT", .model_type = "vit", .square = true, .filter = kBilinear},
      {.name = "ConvNext", .model_type = "resnet", .size = 384},
      {.name = "Bit",
       .model_type = "dinov2",
       .crops = true,
       .scaling = {{0.48145466, 0.4578275, 0.40821073}, {0.26862954, 0.26130258, 0.27577711}}}};
  const char* key =
      config.has("image_processor_type") ? "image_processor_type" : "feature_extractor_type";
  const std::string type = config.text(key);
  for (const Processor& processor : processors) {
    if (type.empty() ? processor.model_type == model_type
                     : type.starts_with(processor.name + "ImageProcessor") ||
                           type == processor.name + "FeatureExtractor") {
      return processor;
    }
  }
  config.refuse(key, "Oarlock builds only the image processors of ViT, ConvNext and Bit");
}

/// The shorter side, or a height and a width.
Ints size_in(const Config& config, const std::string& key, std::int64_t fallback, bool square) {
  if (!config.has(key) || !config.json().at(key).is_object()) {
    const bool is_pair = config.sizes(key, {fallback}).size() == 2;
    const Ints sides = config.sides(key, fallback);
    return square || is_pair ? sides : Ints{sides.front()};
  }
  const Config size = config.part(key);
  if (size.has("shortest_edge")) {
    size.expect_only({"shortest_edge"});
    return {size.size("shortest_edge", 0, kLargestImageSide)};
  }
  size.expect_only({"height", "width"});
  return {size.size("height", 0, kLargestImageSide), size.size("width", 0, kLargestImageSide)};
}

struct Geometry {
  Ints resize;
  Ints crop;
};

/// ConvNext's `size` is that of the crop. From 384 on, it stretches the photo instead.
Geometry convnext_geometry(const Config& config, const Ints& size) {
  config.expect_off({"do_center_crop"});
  if (size.size() != 1) config.refuse("size", "this image processor needs a 'shortest_edge'");
  const Ints crop = {size[0], size[0]};
  if (size[0] >= 384) return {crop, crop};
  const double side = static_cast<double>(size[0]) / config.positive("crop_pct", 0.875);
  if (side < static_cast<double>(size[0]) || side > kLargestImageSide) {
    config.refuse("crop_pct", "it must be a share of the photo, such as 0.875");
  }
  return {{static_cast<std::int64_t>(side)}, crop};
}

Geometry geometry_of(const Config& config, const Processor& processor) {
  if (!config.flag("do_resize", true)) config.refuse("do_resize", "a batch needs one size");
  const Ints size =
      size_in(config, "size", processor.size, config.flag("default_to_square", processor.square));
  if (processor.name == "ConvNext") return convnext_geometry(config, size);
  const bool crops = config.flag("do_center_crop", processor.crops);
  const Ints crop = crops ? size_in(config, "crop_size", 224, true) : size;
  if (crop.size() != 2) {
    config.refuse(crops ? "crop_size" : "size", "a batch needs one height and one width");
  }
  if (crop[0] > size.front() || crop[1] > size.back()) {
    config.refuse("crop_size", "Oarlock does not pad a photo that is resized to less");
  }
  return {size, crop};
}

io::Normalization scaling_of(const Config& config, const Processor& processor,
                             std::int64_t channels) {
  io::Normalization scaling;
  if (config.flag("do_normalize", true)) {
    scaling = read_scaling(config, "image_mean", "image_std", processor.scaling, channels);
  }
  // The file's numbers are for pixels from 0 to this.
  const double white =
      255 * (config.flag("do_rescale", true) ? config.positive("rescale_factor", 1.0 / 255) : 1);
  for (double& mean : scaling.mean) mean /= white;
  for (double& deviation : scaling.std) deviation /= white;
  return scaling;
}

}  // namespace

std::optional<ImageSettings> read_image_processor(FolderFiles& folder,
                                                  const std::string& model_type,
                                                  std::int64_t channels) {
  if (!folder.has("preprocessor_config.json")) return {};
  const Config config = folder.config("preprocessor_config.json");
  config.expect_off({"auto_map", "do_pad", "max_size"});
  const Processor processor = processor_of(config, model_type);
  const Geometry geometry = geometry_of(config, processor);
  const std::int64_t filter = config.integer("resample", processor.filter, 0, kLargestSize);
  if (filter != kBilinear && filter != kBicubic) {
    config.refuse("resample", "Oarlock builds only 2, which is bilinear, and 3, which is bicubic");
  }
  // GCC 12 destroys a nested aggregate twice if a later member throws, so this comes first.
  const io::Normalization scaling = scaling_of(config, processor, channels);
  return ImageSettings{.shape = {channels, geometry.crop[0], geometry.crop[1]},
                       .fit = {.resize = geometry.resize, .bicubic = filter == kBicubic},
                       .scaling = scaling};
}

}  // namespace oarlock::folders

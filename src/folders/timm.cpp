// A folder as timm's `save_for_hf` writes it.

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "folders/description.h"

namespace oarlock::folders {
namespace {

/// [C, H, W]. The constructor's own arguments count first, as in timm.
Ints image_shape_of(const Config& pretrained, const Config& arguments) {
  Ints shape = pretrained.sizes("input_size", {3, 224, 224}, kLargestImageSide);
  if (shape.size() != 3) pretrained.refuse("input_size", "it must be [channels, height, width]");
  shape[0] = arguments.size("in_chans", shape[0]);
  if (!arguments.has("img_size")) return shape;
  const Ints sides = arguments.sides("img_size", 0);
  return {shape[0], sides[0], sides[1]};
}

io::ImageFit fit_of(const Config& pretrained, const Ints& shape) {
  const double share = pretrained.positive("crop_pct", 0.875);
  Ints resize;
  for (const std::int64_t side : {shape[1], shape[2]}) {
    const double before_crop = std::floor(static_cast<double>(side) / share);
    if (share > 1 || before_crop > kLargestImageSide) {
      pretrained.refuse("crop_pct", "it must be a share of the photo, such as 0.875");
    }
    resize.push_back(static_cast<std::int64_t>(before_crop));
  }
  if (pretrained.choice("crop_mode", {"center", "squash"}) == "center") {
    if (resize[0] != resize[1]) pretrained.refuse("input_size", "Oarlock crops only squares");
    resize.pop_back();
  }
  return {.resize = resize,
          .bicubic = pretrained.choice("interpolation", {"bicubic", "bilinear"}) == "bicubic",
          .rounds_to_even = true};
}

/// `model_args`, and what timm takes from the rest of the config where they are silent.
Config arguments_of(const Config& config, const Config& pretrained, const Ints& shape) {
  Json arguments = config.part("model_args").json();
  arguments["in_chans"] = shape[0];
  if (pretrained.flag("fixed_input_size", false)) arguments["img_size"] = {shape[1], shape[2]};
  if (config.has("global_pool")) arguments.emplace("global_pool", config.text("global_pool"));
  return {arguments, "config.json: 'model_args'"};
}

Head head_of(const Config& config, const Config& pretrained) {
  Head head{.outputs = 1000};
  for (const Config& source : {pretrained, config, config.part("model_args")}) {
    head.outputs = source.integer("num_classes", head.outputs, 0, kLargestSize);
  }
  const Config& source = config.has("label_names") ? config : pretrained;
  if (head.outputs == 0 || !source.has("label_names")) return head;
  if (source.json().at("label_names").is_object()) {
    const Config names = source.part("label_names");
    for (std::int64_t i = 0; names.has(std::to_string(i)); ++i) {
      head.labels.push_back(names.text(std::to_string(i)));
    }
  } else {
    head.labels = source.texts("label_names");
  }
  if (std::ssize(head.labels) != head.outputs) {
    source.refuse("label_names", fmt::format("the head has {} classes", head.outputs));
  }
  return head;
}

Files changed(Files files, const Description& description, const Changes& changes) {
  Json config = json_of(files, "config.json");
  Json& pretrained = config.at("pretrained_cfg");
  if (changes.head) {
    for (Json* part : {&config, &pretrained}) {
      (*part)["num_classes"] = changes.head->outputs;
      part->erase("label_names");
      part->erase("label_descriptions");
    }
    if (config.contains("model_args")) config["model_args"]["num_classes"] = changes.head->outputs;
    if (!changes.head->labels.empty()) config["label_names"] = changes.head->labels;
  }
  if (changes.scaling) {
    const io::Normalization scaling = per_channel(*changes.scaling, description.image->shape[0]);
    pretrained["mean"] = scaling.mean;
    pretrained["std"] = scaling.std;
  }
  files["config.json"] = json_text(config);
  return files;
}

}  // namespace

ImageSettings timm_image_settings(const Config& config) {
  const Config pretrained = config.part("pretrained_cfg");
  const Ints shape = image_shape_of(pretrained, config.part("model_args"));
  const io::Normalization imagenet{{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
  return {shape, fit_of(pretrained, shape),
          read_scaling(pretrained, "mean", "std", imagenet, shape[0])};
}

Description describe_timm(FolderFiles& folder) {
  const Config config = folder.config("config.json");
  if (!config.has("pretrained_cfg")) {
    config.refuse("pretrained_cfg", "timm has written it since version 0.8: save the model again");
  }
  const Config pretrained = config.part("pretrained_cfg");
  const ImageSettings image = timm_image_settings(config);
  return {.architecture = timm_architecture(config, arguments_of(config, pretrained, image.shape)),
          .head = head_of(config, pretrained),
          .image = image,
          .changed = changed};
}

}  // namespace oarlock::folders

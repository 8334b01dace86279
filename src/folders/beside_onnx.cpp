#include "folders/beside_onnx.h"

#include <algorithm>

#include "base/error.h"
#include "base/ints.h"

namespace oarlock::folders {
namespace {

namespace fs = std::filesystem;

/// The first folder of the model that has this file.
std::optional<FolderFiles> folder_with(const fs::path& model, const std::string& name) {
  // Links are not followed, since those of the hub's cache lead away from the settings.
  std::vector<fs::path> folders = {model.parent_path()};
  if (folders[0].filename() == "onnx") folders.push_back(folders[0].parent_path());
  for (const fs::path& folder : folders) {
    std::error_code absent;
    if (fs::exists(folder / name, absent)) return FolderFiles(folder);
  }
  return {};
}

bool is_timms(FolderFiles& folder) {
  try {
    return folder.config("config.json").has("pretrained_cfg");
  } catch (const Error&) {
    // Many programs have a file of that name.
    return false;
  }
}

void expect_fit(const ImageSettings& image, const Shape& input) {
  for (std::size_t axis = 1; axis < input.size(); ++axis) {
    const Dim& size = input[axis];
    if (size.is_known() && size != -1 && size != image.shape[axis - 1]) {
      fail("it gives images of {}, but the model takes {}", to_string(image.shape),
           to_string(input));
    }
  }
}

}  // namespace

std::optional<ImageSettings> image_settings_beside(const fs::path& model,
                                                   const std::vector<InputSpec>& inputs,
                                                   Names& notes) {
  if (inputs.size() != 1 || inputs[0].shape.size() != 4 || !is_floating(inputs[0].dtype)) return {};
  const Shape& input = inputs[0].shape;
  std::string path;
  try {
    std::optional<FolderFiles> folder;
    ImageSettings image;
    if ((folder = folder_with(model, "preprocessor_config.json"))) {
      path = folder->root() / "preprocessor_config.json";
      const std::string model_type = folder->config("config.json").text("model_type");
      image = *read_image_processor(*folder, model_type, input[1] == 1 ? 1 : 3);
    } else if ((folder = folder_with(model, "config.json")) && is_timms(*folder)) {
      path = folder->root() / "config.json";
      image = timm_image_settings(folder->config("config.json"));
    } else {
      return {};
    }
    expect_fit(image, input);
    notes.push_back(fmt::format("image files are resized and scaled as {} says", path));
    return image;
  } catch (const Error& error) {
    notes.push_back(fmt::format("{} is not followed, so image files need --mean and --std: {}",
                                path, error.what()));
    return {};
  }
}

std::optional<io::Tokenizer> tokenizer_beside(const fs::path& model,
                                              const std::vector<InputSpec>& inputs, Names& notes) {
  for (const char* name : {"input_ids", "attention_mask"}) {
    if (std::ranges::count(inputs, name, &InputSpec::name) == 0) return {};
  }
  try {
    std::optional<FolderFiles> folder = folder_with(model, "tokenizer_config.json");
    if (!folder) return {};
    const TextOverrides overrides = text_overrides(folder->config("sentence_bert_config.json"));
    // The graph itself says how many positions it has.
    std::optional<io::Tokenizer> tokenizer = read_tokenizer(*folder, kLargestSize, overrides);
    if (!tokenizer) return {};
    notes.push_back(fmt::format("texts are tokenized as {} says",
                                (folder->root() / "tokenizer_config.json").string()));
    return tokenizer;
  } catch (const Error& error) {
    notes.push_back(
        fmt::format("the tokenizer beside {} is not used, so texts need --tokenizer: {}",
                    model.string(), error.what()));
    return {};
  }
}

}  // namespace oarlock::folders

#include "folders/description.h"

#include <algorithm>

#include "base/error.h"
#include "base/ints.h"
#include "folders/unloaded.h"

namespace oarlock::folders {
namespace {

Description by_its_library(FolderFiles& folder) {
  folder.expect_model();
  const Config config = folder.config("config.json");
  if (config.has("architecture") && !config.has("model_type")) return describe_timm(folder);
  return folder.has("modules.json") ? describe_sentence_transformers(folder)
                                    : describe_transformers(folder);
}

/// The network takes images of the size that its preprocessing gives.
void take_image_size(const ImageSettings& image, Architecture& architecture) {
  Shape& shape = architecture.inputs.front().shape;
  const Shape wanted = {shape[0], image.shape[0], image.shape[1], image.shape[2]};
  if (shape != wanted && !architecture.takes_any_size) {
    fail("its preprocessing gives images of {}, but the network takes {}", to_string(image.shape),
         to_string(shape));
  }
  shape = wanted;
}

}  // namespace

Description describe(FolderFiles& folder) {
  const Unloaded unloaded;
  Description description = by_its_library(folder);
  if (description.image) take_image_size(*description.image, description.architecture);
  return description;
}

io::Normalization read_scaling(const Config& config, const std::string& mean_key,
                               const std::string& std_key, const io::Normalization& fallback,
                               std::int64_t channels) {
  const auto read = [&](const std::string& key, const std::vector<double>& usual) {
    const std::vector<double> values = config.numbers(key, usual);
    if (values.size() != 1 && std::ssize(values) != channels) {
      config.refuse(key,
                    fmt::format("it needs one number, or one for each of {} channels", channels));
    }
    return values;
  };
  const io::Normalization scaling{read(mean_key, fallback.mean), read(std_key, fallback.std)};
  if (std::ranges::min(scaling.std) <= 0) config.refuse(std_key, "it must be above 0");
  return scaling;
}

io::Normalization per_channel(io::Normalization scaling, std::int64_t channels) {
  for (std::vector<double>* values : {&scaling.mean, &scaling.std}) {
    if (values->size() == 1) *values = std::vector(channels, values->front());
  }
  return scaling;
}

}  // namespace oarlock::folders

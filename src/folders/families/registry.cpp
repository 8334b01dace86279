#include <array>

#include "base/joined.h"
#include "folders/families/family.h"

namespace oarlock::folders {
namespace {

struct TransformersFamily {
  const char* model_type;
  Architecture (*build)(const Config& config);
};

constexpr auto kTransformersFamilies = std::to_array<TransformersFamily>({
    {"bert", bert},
    {"dinov2", dinov2},
    {"distilbert", distilbert},
    {"resnet", resnet},
    {"roberta", roberta},
    {"vit", vit},
    {"xlm-roberta", xlm_roberta},
});

struct TimmFamily {
  const char* examples;
  std::optional<Architecture> (*build)(const std::string& name, const Config& arguments);
};

constexpr auto kTimmFamilies = std::to_array<TimmFamily>({
    {"resnet18, resnet50d, resnext50_32x4d, wide_resnet50_2", timm_resnet},
    {"vit_small_patch16_224, deit_tiny_patch16_224, vit_small_patch14_dinov2", timm_vit},
});

}  // namespace

Architecture transformers_architecture(const Config& config) {
  const std::string model_type = config.text("model_type");
  for (const TransformersFamily& family : kTransformersFamilies) {
    if (model_type != family.model_type) continue;
    // In any family, these replace layers of the network, or all of its code.
    config.expect_off({"auto_map", "quantization_config", "pruned_heads"});
    return family.build(config);
  }
  config.refuse("model_type", "Oarlock builds only " +
                                  joined(kTransformersFamilies, &TransformersFamily::model_type) +
                                  ". Export any other model to ONNX, and train that file");
}

Architecture timm_architecture(const Config& config, const Config& arguments) {
  const std::string name = config.text("architecture");
  for (const TimmFamily& family : kTimmFamilies) {
    if (auto architecture = family.build(name, arguments)) return *architecture;
  }
  config.refuse("architecture", "Oarlock builds only " +
                                    joined(kTimmFamilies, &TimmFamily::examples) +
                                    " and their other sizes. Export any other model to ONNX, and "
                                    "train that file");
}

}  // namespace oarlock::folders

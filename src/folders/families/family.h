#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "folders/config.h"
#include "folders/peft_base.h"
#include "oarlock/input_spec.h"
#include "oarlock/nn/layer.h"

/// A family turns a config into layers that have its origin's weight names. It reads no file.
/// To add one, write its file in this folder, declare it here, and list it in registry.cpp.
namespace oarlock::folders {

/// A network in the parts that a head is fitted to:
///
///     logits = classifier(neck(body(inputs)))    or, without a head,    embedding(body(inputs))
struct Architecture {
  nn::AnyLayer body;
  /// What the body is called in a checkpoint of the classifier. Empty if it has no name there.
  std::string body_name{};
  /// One vector for each sample, from the body's output. It has no weights.
  nn::AnyLayer embedding;
  /// The classifier's input, from the body's output. Its weights have their whole names.
  nn::AnyLayer neck;

  /// The last linear layer's name, and the size of its input.
  std::string classifier_name = "classifier";
  std::int64_t width = 0;
  /// In Transformers, the class of the network with that head.
  std::string classifier_class{};
  /// From the names in files to those of Transformers 5's modules, which an adapter goes by.
  Renames module_renames{};
  /// Of a text model: the dropout before a head that tags each token.
  double tagger_dropout = 0;

  std::vector<InputSpec> inputs{};
  /// Whether preprocessing may choose another size of image than `inputs` has.
  bool takes_any_size = false;
  /// The most tokens that a text model takes, and 0 for any other.
  std::int64_t max_positions = 0;
};

/// By the config's `model_type`. Refuses a family that is not built.
Architecture transformers_architecture(const Config& config);
/// By the config's `architecture`, with `arguments` for its constructor. Refuses likewise.
Architecture timm_architecture(const Config& config, const Config& arguments);

Architecture bert(const Config& config);
Architecture roberta(const Config& config);
Architecture xlm_roberta(const Config& config);
Architecture distilbert(const Config& config);
Architecture resnet(const Config& config);
Architecture vit(const Config& config);
Architecture dinov2(const Config& config);

// Each gives nothing for a name that is not of its family.
std::optional<Architecture> timm_resnet(const std::string& name, const Config& arguments);
std::optional<Architecture> timm_vit(const std::string& name, const Config& arguments);

}  // namespace oarlock::folders

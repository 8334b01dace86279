#include "folders/sample_folder.h"

#include <cmath>
#include <numeric>

#include "oarlock/executor.h"
#include "oarlock/program.h"

namespace oarlock::folder_samples {
namespace {

Tensor waves(const Ints& shape, const std::string& name, double centre = 0) {
  const Tensor tensor(shape);
  double phase = 0;
  for (std::size_t i = 0; i < name.size(); ++i) phase += static_cast<double>(name[i] * (i + 1));
  double index = 0;
  for (float& value : tensor.span<float>()) {
    value = static_cast<float>(centre + 0.4 * std::sin(phase + 0.7 * index * index));
    ++index;
  }
  return tensor;
}

/// Under the origin's names, and in PyTorch's layout.
void add_weights(const nn::Layer& layer, const std::string& prefix, StateDict& tensors) {
  const bool is_norm = layer.kind().ends_with("Norm");
  for (const auto& [name, weight] : layer.named_parameters(false)) {
    Ints shape = weight.shape();
    if (layer.kind() == "Linear") std::ranges::reverse(shape);
    tensors[prefix + name] = waves(shape, prefix + name, is_norm && name == "weight" ? 1 : 0);
  }
  if (const Parameter mean = layer.parameter("_mean"); mean.defined()) {
    tensors[prefix + "running_mean"] = waves(mean.shape(), prefix + "running_mean");
    tensors[prefix + "running_var"] = waves(mean.shape(), prefix + "running_var", 2);
  }
  for (const auto& [name, child] : layer.named_children()) {
    add_weights(*child, prefix + name + ".", tensors);
  }
}

}  // namespace

SampleFolder::SampleFolder(const std::string& sample, const std::string& changes)
    : files_(all().at(sample)) {
  change(changes);
  folders::FolderFiles folder(path());
  const folders::Description description = folders::describe(folder);
  const folders::Architecture& parts = description.architecture;
  StateDict weights;
  if (description.always_base_model) {
    add_weights(*parts.body->sublayer(description.base_model), "", weights);
    StateDict dense;
    add_weights(*parts.body->sublayer("2"), "", dense);
    formats::write_safetensors({dense, {}}, file("dense/model.safetensors"));
  } else if (const std::int64_t outputs = description.head.outputs; outputs > 0) {
    add_weights(*parts.body, parts.body_name.empty() ? "" : parts.body_name + ".", weights);
    add_weights(*parts.neck, "", weights);
    weights[parts.classifier_name + ".weight"] = waves({outputs, parts.width}, "head");
    weights[parts.classifier_name + ".bias"] = waves({outputs}, "bias");
  } else {
    add_weights(*parts.body, "", weights);
  }
  set_tensors(weights);
}

void SampleFolder::change(const std::string& changes) {
  for (const auto& item : files_.items()) std::filesystem::remove(file(item.key()));
  files_.merge_patch(Json::parse(changes));
  write_files(files_, path());
}

StateDict SampleFolder::tensors() const {
  return formats::read_safetensors(file("model.safetensors")).tensors;
}

void SampleFolder::set_tensors(const StateDict& tensors) const {
  formats::write_safetensors({tensors, {{"format", "pt"}}}, file("model.safetensors"));
}

std::vector<Tensor> inputs_for(const std::vector<InputSpec>& inputs) {
  const Shape& shape = inputs.front().shape;
  if (shape.size() == 4) {
    return {waves({2, shape[1].value(), shape[2].value(), shape[3].value()}, "pixels")};
  }
  std::vector<Tensor> tensors = {Tensor({2, 5}, Ints{2, 5, 7, 8, 3, 2, 6, 3, 0, 0}),
                                 Tensor({2, 5}, Ints{1, 1, 1, 1, 1, 1, 1, 1, 0, 0}),
                                 Tensor({2, 5}, Ints{0, 0, 0, 1, 1, 0, 0, 0, 0, 0})};
  tensors.resize(inputs.size());
  return tensors;
}

Tensor output_of(const nn::AnyLayer& network, const std::vector<InputSpec>& inputs) {
  const Program program;
  const ProgramGuard guard(program, Program{});
  const std::vector<Tensor> tensors = inputs_for(inputs);
  Variables variables;
  Feed feeds;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    variables.push_back(data(inputs[i].name, inputs[i].shape, inputs[i].dtype));
    feeds[inputs[i].name] = tensors[i];
  }
  network->eval();
  const Variable output = network->call(variables).front();
  return Executor().run(program, feeds, {output}).front();
}

Tensor output_of(const std::string& folder) {
  folders::ModelFolder model(folder);
  return output_of(model.load().network, model.description().architecture.inputs);
}

}  // namespace oarlock::folder_samples

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/ints.h"
#include "ir/type.h"
#include "nn/call_observer.h"
#include "train/session.h"

namespace oarlock {
namespace {

using Shapes = std::map<std::string, Ints>;

/// A free size takes that of `like` on the same axis, or else 1.
std::vector<InputSpec> with_fixed_sizes(std::vector<InputSpec> specs, const Shape& like = {}) {
  for (InputSpec& spec : specs) {
    for (std::size_t axis = 0; axis < spec.shape.size(); ++axis) {
      Dim& size = spec.shape[axis];
      if (!size.is_known() || size.value() < 0) size = axis < like.size() ? like[axis] : 1;
    }
  }
  return specs;
}

CompileReport planned(const train::ProgramCache& programs, const train::ModelProgram& built,
                      std::initializer_list<const train::Signature*> fed) {
  Shapes shapes;
  for (const train::Signature* signature : fed) {
    for (const InputSpec& spec : signature->specs()) shapes[spec.name] = ir::to_ints(spec.shape);
  }
  const CompiledProgram program(built.program, programs.model().options.build_strategy);
  return programs.executor().compile(program, shapes, built.fetches());
}

std::int64_t count_elements(const std::vector<Parameter>& weights, bool trainable_only = false) {
  std::int64_t count = 0;
  for (const Parameter& weight : weights) {
    if (weight.attr().trainable || !trainable_only) count += element_count(weight.shape());
  }
  return count;
}

std::vector<Summary::Row> rows_of(const nn::AnyLayer& network,
                                  std::map<std::string, std::vector<Ints>> outputs) {
  nn::NamedLayers layers = network->named_sublayers();
  layers.emplace(layers.begin(), "", network);
  std::vector<Summary::Row> rows;
  for (const auto& [name, layer] : layers) {
    const std::int64_t count = count_elements(layer->parameters(false));
    if (count == 0 && !layer->named_children().empty()) continue;
    rows.push_back({name, layer->kind(), outputs[layer->full_name()], count});
  }
  return rows;
}

std::string grouped(std::int64_t count) {
  std::string digits = std::to_string(count);
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

std::string describe_memory(const CompileReport& report) {
  constexpr double kMiB = 1 << 20;
  return fmt::format("{:.2f} MiB of arena, {:.2f} MiB of state",
                     static_cast<double>(report.arena_bytes) / kMiB,
                     static_cast<double>(report.state_bytes) / kMiB);
}

}  // namespace

Summary Model::summary(const std::vector<InputSpec>& inputs) const {
  const train::Session::Guard guard(*session_);
  train::ModelDefinition fixed = session_->model();
  std::vector<InputSpec> specs = with_fixed_sizes(inputs.empty() ? fixed.inputs.specs() : inputs);
  if (specs.empty()) fail("summary needs input specs: its own, or the model's");
  fixed.inputs = {"input", specs};
  fixed.labels = {"label", with_fixed_sizes(fixed.labels.specs(), specs.front().shape)};

  Summary summary;
  std::map<std::string, std::vector<Ints>> outputs;
  {
    const nn::CallObserver observer([&](const nn::Layer& layer, const Variables& results) {
      std::vector<Ints> shapes;
      for (const Variable& result : results) {
        if (result.defined()) shapes.push_back(ir::to_ints(result.shape()));
      }
      outputs.emplace(layer.full_name(), shapes);
    });
    summary.predict = planned(session_->programs(), train::build_test(fixed), {&fixed.inputs});
  }
  summary.layers = rows_of(network(), std::move(outputs));
  summary.total_params = count_elements(parameters());
  summary.trainable_params = count_elements(parameters(), true);
  for (const KernelReport& kernel : summary.predict.kernels) summary.flops += kernel.flops;
  if (fixed.has_optimizer() && session_->model().labels.known()) {
    summary.train = planned(session_->programs(), train::build_train(fixed, fixed.optimizer()),
                            {&fixed.inputs, &fixed.labels});
  }
  return summary;
}

std::string to_string(const Summary& summary) {
  std::vector<std::array<std::string, 3>> cells = {{"layer", "output", "parameters"}};
  for (const Summary::Row& row : summary.layers) {
    std::string shapes;
    for (const Ints& shape : row.output_shapes)
      shapes += (shapes.empty() ? "" : " ") + to_string(shape);
    cells.push_back({row.name.empty() ? row.kind : fmt::format("{} ({})", row.name, row.kind),
                     shapes.empty() ? "-" : shapes, grouped(row.parameters)});
  }
  std::array<std::size_t, 3> widths{};
  for (const auto& line : cells) {
    for (std::size_t i = 0; i < line.size(); ++i) widths[i] = std::max(widths[i], line[i].size());
  }
  std::string text;
  for (const auto& [layer, output, count] : cells) {
    text += fmt::format("{:<{}}  {:<{}}  {:>{}}\n", layer, widths[0], output, widths[1], count,
                        widths[2]);
  }
  text += fmt::format("\nparameters  {} ({} trainable)\npredict     {:.4g} GFLOP, {}\n",
                      grouped(summary.total_params), grouped(summary.trainable_params),
                      summary.flops / 1e9, describe_memory(summary.predict));
  if (summary.train) text += fmt::format("train       {}\n", describe_memory(*summary.train));
  return text;
}

}  // namespace oarlock

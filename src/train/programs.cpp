#include "train/programs.h"

#include <algorithm>
#include <set>

#include "base/error_context.h"
#include "ir/builder.h"
#include "ir/edit.h"
#include "ir/graph.h"
#include "nn/eval_mode.h"
#include "oarlock/ops.h"
#include "ops/random.h"
#include "optim/batch_weight.h"

namespace oarlock::train {
namespace {

using ir::Access;

enum class Purpose : std::uint8_t { train, eval, test };

Variables loss_results(const Losses& losses, const Variables& outputs, const Variables& labels) {
  const std::vector<nn::AnyLayer>& layers = losses.layers;
  if (layers.size() == 1) {
    Variables arguments = outputs;
    arguments.insert(arguments.end(), labels.begin(), labels.end());
    if (outputs.size() == 1) return layers.front()->call(arguments);
    return with_context(
        fmt::format("a single loss is given all {} outputs and then the {} label(s); for one loss "
                    "on each output, give prepare a list",
                    outputs.size(), labels.size()),
        [&] { return layers.front()->call(arguments); });
  }
  if (!layers.empty() && (layers.size() > outputs.size() || layers.size() != labels.size())) {
    fail("{} losses need an output and a label each, but there are {} outputs and {} labels",
         layers.size(), outputs.size(), labels.size());
  }
  Variables results;
  for (std::size_t i = 0; i < layers.size(); ++i)
    results.push_back(layers[i](outputs[i], labels[i]));
  return results;
}

LossTerm term_of(const Variable& loss) {
  if (element_count(loss.shape()) != 1 || !is_floating(loss.dtype())) {
    ir::refuse("Model", {loss}, "a loss must be one float: take its mean or its sum");
  }
  return {loss, optimizer::batch_weight(loss)};
}

/// A weight that no layer owns could be trained, but never saved.
void expect_weights_owned(const ModelDefinition& model, const Program& program) {
  std::set<std::string> owned;
  for (const auto& entry : model.named_state()) owned.insert(entry.second.name());
  for (const Parameter& weight : program.all_parameters()) {
    if (owned.contains(weight.name())) continue;
    fail(
        "the weight '{}' belongs to no layer of the network or the loss: make it once, and add "
        "it or its layer as a member",
        weight.name());
  }
}

/// Gives the random ops this seed, and numbers their streams from 0.
void reseed_random_ops(ir::Graph& graph, std::uint64_t seed) {
  std::map<std::int64_t, std::size_t> streams;
  for (ir::Node& node : graph.nodes) {
    if (!node.attrs.has("stream")) continue;
    // Attention without dropout has the attributes, but does not draw.
    if (node.attrs.has("rate") && node.attrs.number("rate") == 0) continue;
    const auto stream = streams.emplace(node.attrs.integer("stream"), streams.size()).first->second;
    node.attrs.set({"seed", seed});
    node.attrs.set({"stream", stream});
  }
}

void add_outputs_and_losses(const ModelDefinition& model, Purpose purpose, ModelProgram& built) {
  const Variables inputs = model.inputs.declare();
  const Variables labels = purpose == Purpose::test ? Variables() : model.labels.declare();
  built.outputs = model.network->call(inputs);
  if (built.outputs.empty()) fail("the network has no output");
  if (purpose == Purpose::test) return;
  for (const Variable& loss : loss_results(model.options.loss, built.outputs, labels)) {
    built.losses.push_back(term_of(loss));
  }
  for (const auto& metric : model.options.metrics) {
    built.metric_arguments.push_back(metric->compute(built.outputs, labels));
  }
}

ModelProgram build_forward(const ModelDefinition& model, Purpose purpose) {
  if (!model.inputs.known()) fail("the model needs input specs, or a batch to take them from");
  ModelProgram built;
  const ProgramGuard guard(built.program, model.startup);
  if (const PackedLoss* packed = model.packed_loss();
      packed != nullptr && purpose != Purpose::test) {
    built.losses.push_back(term_of(packed->build()));
  } else {
    add_outputs_and_losses(model, purpose, built);
  }
  expect_weights_owned(model, built.program);
  reseed_random_ops(Access::graph(built.program), model.seed + static_cast<std::uint64_t>(purpose));
  return built;
}

ModelProgram build_without_training(const ModelDefinition& model, Purpose purpose) {
  const nn::EvalMode mode(model.network);
  ModelProgram built = build_forward(model, purpose);
  built.program = built.program.clone(/*for_test=*/true);
  if (const auto& config = model.options.amp_configs) amp::auto_cast(built.program, *config);
  (purpose == Purpose::eval ? model.eval_runs : model.test_runs).attach_to(built.program);
  return built;
}

void collect_modes(const nn::Layer& layer, std::vector<bool>& modes) {
  modes.push_back(layer.training());
  for (const auto& entry : layer.named_children()) collect_modes(*entry.second, modes);
}

bool is_wholly_in_eval_mode(const nn::Layer& layer) {
  return !layer.training() && std::ranges::all_of(layer.named_children(), [](const auto& entry) {
    return is_wholly_in_eval_mode(*entry.second);
  });
}

ModelProgram build_with_training(const ModelDefinition& model) {
  if (!is_wholly_in_eval_mode(*model.network)) return build_forward(model, Purpose::train);
  const nn::EvalMode restore_modes(model.network);
  model.network->train();
  return build_forward(model, Purpose::train);
}

}  // namespace

std::vector<bool> training_modes(const nn::Layer& network) {
  std::vector<bool> modes;
  collect_modes(network, modes);
  if (is_wholly_in_eval_mode(network)) modes.flip();
  return modes;
}

FetchList ModelProgram::fetches() const {
  if (losses.empty() && metric_arguments.empty()) return {outputs.begin(), outputs.end()};
  FetchList list;
  for (const LossTerm& term : losses) {
    list.emplace_back(term.value);
    if (term.weight.count.defined()) list.emplace_back(term.weight.count);
    if (term.weight.offset.defined()) list.emplace_back(term.weight.offset);
  }
  for (const Variables& arguments : metric_arguments)
    list.insert(list.end(), arguments.begin(), arguments.end());
  return list;
}

std::int64_t ModelProgram::loss_fetch_count() const {
  std::int64_t count = std::ssize(losses);
  for (const LossTerm& term : losses)
    count += (term.weight.count.defined() ? 1 : 0) + (term.weight.offset.defined() ? 1 : 0);
  return count;
}

LossValues ModelProgram::losses_in(const std::vector<Tensor>& results) const {
  auto next = results.begin();
  LossValues values;
  for (const LossTerm& term : losses) {
    values.push_back({.value = (next++)->item(), .denominator = term.weight.denominator});
    if (term.weight.count.defined()) values.back().weight = (next++)->item();
    if (term.weight.offset.defined()) values.back().offset = (next++)->item();
  }
  return values;
}

std::uint64_t draw_seed() {
  const ProgramGuard scratch(Program(), Program{});
  const auto words = philox(ops::random_key(ops::new_draw().attrs, 0), 0);
  // The seed has 62 bits, so that adding a program's number cannot overflow an int64 attribute.
  return std::uint64_t{words[0]} << 30U | words[1] >> 2U;
}

ModelProgram build_train(const ModelDefinition& model, const optimizer::Optimizer& optimizer) {
  ModelProgram built = build_with_training(model);
  if (built.losses.empty()) fail("training needs a loss: give one to prepare");
  const ProgramGuard guard(built.program, model.startup);
  Variable total = built.losses.front().value;
  for (std::size_t i = 1; i < built.losses.size(); ++i) total = total + built.losses[i].value;
  built.objective = total;
  optimizer.minimize(total);
  model.train_runs.attach_to(built.program);
  return built;
}

ModelProgram build_eval(const ModelDefinition& model) {
  if (model.options.loss.layers.empty() && model.options.metrics.empty()) {
    fail("evaluating needs a loss or a metric: give one to prepare");
  }
  return build_without_training(model, Purpose::eval);
}

ModelProgram build_test(const ModelDefinition& model) {
  return build_without_training(model, Purpose::test);
}

ModelProgram forward_only(const ModelProgram& train) {
  ModelProgram built{.program = train.program.clone(), .losses = train.losses};
  ir::Graph& graph = Access::graph(built.program);
  for (ir::NodeId id = 0; id < graph.node_count(); ++id) {
    if (graph.nodes[id].is(ir::kWrite)) ir::erase(graph, id);
  }
  ir::normalize(graph);
  ir::keep_reachable(graph, [](const ir::Node& node) { return node.role == Role::forward; });
  return built;
}

std::vector<ir::SlotPtr> slots_of(const Program& program, const ir::OpDef& access) {
  std::vector<ir::SlotPtr> slots;
  std::set<std::string> seen;
  for (const ir::Node& node : Access::graph(program).nodes) {
    if (node.is(access) && node.slot->kind != ir::Slot::Kind::run_counter &&
        seen.insert(node.slot->name).second) {
      slots.push_back(node.slot);
    }
  }
  return slots;
}

}  // namespace oarlock::train

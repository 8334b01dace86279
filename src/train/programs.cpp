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
void check_ownership(const Blueprint& blueprint, const Program& program) {
  std::set<std::string> owned;
  for (const auto& entry : blueprint.named_state()) owned.insert(entry.second.name());
  for (const Parameter& weight : program.all_parameters()) {
    if (owned.contains(weight.name())) continue;
    fail(
        "the weight '{}' belongs to no layer of the network or the loss: make it once, and add "
        "it or its layer as a member",
        weight.name());
  }
}

void rekey_draws(ir::Graph& graph, std::uint64_t seed) {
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

Stage build_forward(const Blueprint& blueprint, Purpose purpose) {
  if (!blueprint.inputs.known()) fail("the model needs input specs, or a batch to take them from");
  Stage stage;
  const ProgramGuard guard(stage.program, blueprint.startup);
  const Variables inputs = blueprint.inputs.declare();
  const Variables labels = purpose == Purpose::test ? Variables() : blueprint.labels.declare();
  stage.outputs = blueprint.network->call(inputs);
  if (stage.outputs.empty()) fail("the network has no output");
  if (purpose != Purpose::test) {
    for (const Variable& loss : loss_results(blueprint.prepared.loss, stage.outputs, labels)) {
      stage.losses.push_back(term_of(loss));
    }
    for (const auto& metric : blueprint.prepared.metrics) {
      stage.computed.push_back(metric->compute(stage.outputs, labels));
    }
  }
  check_ownership(blueprint, stage.program);
  rekey_draws(Access::graph(stage.program), blueprint.seed + static_cast<std::uint64_t>(purpose));
  return stage;
}

void count_runs_in(const Program& program, const std::shared_ptr<ir::Cell>& cell) {
  if (const ir::SlotPtr& counter = Access::graph(program).run_counter) counter->cell = cell;
}

Stage build_without_training(const Blueprint& blueprint, Purpose purpose) {
  const nn::EvalMode mode(blueprint.network);
  Stage stage = build_forward(blueprint, purpose);
  stage.program = stage.program.clone(/*for_test=*/true);
  if (const auto& config = blueprint.prepared.amp_configs) amp::auto_cast(stage.program, *config);
  count_runs_in(stage.program,
                purpose == Purpose::eval ? blueprint.eval_runs : blueprint.test_runs);
  return stage;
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

Stage build_with_training(const Blueprint& blueprint) {
  if (!is_wholly_in_eval_mode(*blueprint.network)) return build_forward(blueprint, Purpose::train);
  const nn::EvalMode put_back(blueprint.network);
  blueprint.network->train();
  return build_forward(blueprint, Purpose::train);
}

}  // namespace

std::vector<bool> training_modes(const nn::Layer& network) {
  std::vector<bool> modes;
  collect_modes(network, modes);
  if (is_wholly_in_eval_mode(network)) modes.flip();
  return modes;
}

NamedParameters Blueprint::named_state() const {
  NamedParameters state = network->named_state();
  for (std::size_t i = 0; i < prepared.loss.layers.size(); ++i) {
    for (const auto& [name, parameter] : prepared.loss.layers[i]->named_state()) {
      state.emplace_back(fmt::format("@loss.{}.{}", i, name), parameter);
    }
  }
  return state;
}

FetchList Stage::fetches() const {
  if (losses.empty() && computed.empty()) return {outputs.begin(), outputs.end()};
  FetchList list;
  for (const LossTerm& term : losses) {
    list.emplace_back(term.value);
    if (term.weight.count.defined()) list.emplace_back(term.weight.count);
    if (term.weight.offset.defined()) list.emplace_back(term.weight.offset);
  }
  for (const Variables& arguments : computed)
    list.insert(list.end(), arguments.begin(), arguments.end());
  return list;
}

std::int64_t Stage::loss_fetches() const {
  std::int64_t count = std::ssize(losses);
  for (const LossTerm& term : losses)
    count += (term.weight.count.defined() ? 1 : 0) + (term.weight.offset.defined() ? 1 : 0);
  return count;
}

std::uint64_t draw_seed() {
  const ProgramGuard scratch(Program(), Program{});
  const auto words = philox(ops::random_key(ops::new_draw().attrs, 0), 0);
  // 62 bits, so that it fits an attribute with room to spare.
  return std::uint64_t{words[0]} << 30U | words[1] >> 2U;
}

Stage build_train(const Blueprint& blueprint, const optimizer::Optimizer& optimizer) {
  Stage stage = build_with_training(blueprint);
  if (stage.losses.empty()) fail("training needs a loss: give one to prepare");
  const ProgramGuard guard(stage.program, blueprint.startup);
  Variable total = stage.losses.front().value;
  for (std::size_t i = 1; i < stage.losses.size(); ++i) total = total + stage.losses[i].value;
  stage.objective = total;
  optimizer.minimize(total);
  count_runs_in(stage.program, blueprint.train_runs);
  return stage;
}

Stage build_eval(const Blueprint& blueprint) {
  if (blueprint.prepared.loss.layers.empty() && blueprint.prepared.metrics.empty()) {
    fail("evaluating needs a loss or a metric: give one to prepare");
  }
  return build_without_training(blueprint, Purpose::eval);
}

Stage build_test(const Blueprint& blueprint) {
  return build_without_training(blueprint, Purpose::test);
}

Stage without_changes(const Stage& train) {
  Stage stage{.program = train.program.clone(), .losses = train.losses};
  ir::Graph& graph = Access::graph(stage.program);
  for (ir::NodeId id = 0; id < graph.node_count(); ++id) {
    if (graph.nodes[id].is(ir::kWrite)) ir::erase(graph, id);
  }
  ir::normalize(graph);
  ir::keep_reachable(graph, [](const ir::Node& node) { return node.role == Role::forward; });
  return stage;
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

void initialize_missing(const std::vector<ir::SlotPtr>& slots) {
  // In order of first use, since one startup program may read what an earlier one sets.
  std::vector<std::pair<Program, std::vector<Target>>> startups;
  for (const ir::SlotPtr& slot : slots) {
    const Parameter parameter = Access::parameter(slot);
    if (parameter.is_initialized()) continue;
    const ir::GraphPtr graph = slot->startup.lock();
    if (!graph || slot->first_value.defined()) {
      parameter.initialize();
      continue;
    }
    const Program startup = Access::program(graph);
    auto entry = std::ranges::find(startups, startup, [](const auto& item) { return item.first; });
    if (entry == startups.end()) entry = startups.insert(entry, {startup, {}});
    entry->second.emplace_back(slot->name);
  }
  for (const auto& [startup, targets] : startups) Executor().run(startup.prune(targets));
}

}  // namespace oarlock::train

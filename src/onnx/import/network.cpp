#include <algorithm>
#include <utility>

#include "base/error_context.h"
#include "base/host_tensors.h"
#include "device/cell.h"
#include "ir/builder.h"
#include "ir/graph.h"
#include "ir/slot.h"
#include "nn/state.h"
#include "oarlock/onnx/load.h"
#include "oarlock/ops.h"
#include "onnx/import/fixed_length.h"
#include "onnx/import/free_batch.h"
#include "onnx/import/interpret.h"
#include "onnx/import/support.h"
#include "onnx/import/weights.h"
#include "ops/source.h"

namespace oarlock::onnx {

struct Definition {
  /// As the file declares them.
  std::vector<ValueInfo> declared;
  std::vector<Node> nodes;
  Names outputs;
  NamedParameters state;
  std::map<std::string, Tensor> constants;
  Metadata metadata;
  Mode mode;
  bool free_batch = true;
  Names notes_on_weights;
  std::vector<Verdict> verdicts;
  std::vector<std::filesystem::path> files;
  std::map<std::string, DType> half_types;
  /// See `load_with_length`.
  std::int64_t length = 0;

  // What follows from the above.
  std::vector<InputSpec> inputs;
  Names shape_inputs;
  /// The position of the node that computes each value.
  std::map<std::string, std::size_t> producers;
  /// The names of the verdicts, by those of their initializers.
  std::map<std::string, std::string> own_names;
  bool is_freed = false;
  std::string batch_stays_because = "free_batch is off";
  Names notes;

  Network into_network() && {
    return Network(std::make_shared<const Definition>(std::move(*this)));
  }
};

namespace {

void check_outputs(const Names& outputs, const Names& values) {
  if (outputs.empty()) fail("a network needs at least one output");
  const NameSet present(values.begin(), values.end());
  for (const std::string& name : outputs) {
    if (!present.contains(name)) fail("the graph has no value '{}'", name);
  }
}

Names computed_names(const std::vector<ValueInfo>& inputs, const std::vector<Node>& nodes) {
  Names names;
  for (const ValueInfo& input : inputs) names.push_back(input.name);
  for (const Node& node : nodes)
    names.insert(names.end(), node.outputs.begin(), node.outputs.end());
  std::erase(names, "");
  return names;
}

/// It owns its value from the start, also under a program guard or a LazyGuard.
Parameter parameter_of(const Initial& initial, const std::string& prefix) {
  const bool trained = initial.verdict.kind == Verdict::Kind::weight;
  const ir::Slot slot{
      .name = prefix + initial.origin.stored_name,
      .shape = initial.value.shape(),
      .dtype = is_half(initial.value.dtype()) ? float32 : initial.value.dtype(),
      .kind = trained ? ir::Slot::Kind::weight : ir::Slot::Kind::state,
      .attr = {.trainable = trained},
      .cell = std::make_shared<Cell>(),
      .origin = std::make_shared<const Origin>(initial.origin),
  };
  const Parameter parameter = ir::Access::parameter(std::make_shared<ir::Slot>(slot));
  if (stays_narrow(parameter, initial.value.dtype())) {
    slot.cell->set_narrow(initial.value);
  } else {
    slot.cell->set(widened(initial.value));
  }
  return parameter;
}

/// The nodes read each weight by the name of its initializer.
std::map<std::string, std::string> stored_names(const Definition& network) {
  std::map<std::string, std::string> names;
  for (const Verdict& verdict : network.verdicts) names[verdict.name] = verdict.stored_name;
  return names;
}

std::optional<Known> constant_elements(const Variable& variable, DType dtype) {
  const ir::Graph& graph = ir::Access::graph(variable);
  const std::lock_guard lock(graph.mutex);
  const ir::Node* node = graph.producer(ir::Access::id(variable));
  while (node != nullptr && node->is(ir::kIdentity)) node = graph.producer(node->inputs[0]);
  if (node != nullptr && node->is(ops::kConstant))
    return Known::of(node->attrs.tensor("value").converted(dtype));
  if (node == nullptr || !ops::known_scalar(*node)) return {};
  return Known::of(ops::scalar_tensor(node->attrs).converted(dtype));
}

Value input_value(const Definition& network, std::size_t i, const Variable& given) {
  const ValueInfo& declared = network.declared[i];
  if (declared.shape && std::ssize(*declared.shape) != given.rank()) {
    ir::refuse("Network", {given}, "the input '{}' must be {}", declared.name,
               to_string(network.inputs[i].shape));
  }
  if (is_floating(given.dtype()) && !is_floating(declared.dtype)) {
    ir::refuse("Network", {given}, "the input '{}' must be {}", declared.name,
               to_string(declared.dtype));
  }
  if (std::ranges::count(network.shape_inputs, declared.name) == 0) {
    return {cast(given, declared.dtype)};
  }
  std::optional<Known> known = constant_elements(given, declared.dtype);
  if (!known) {
    fail(
        "the values of the input '{}' decide a shape, so they must be few and constant: fix them "
        "with the option fixed_inputs, or call the network with a constant",
        declared.name);
  }
  return {.known = std::move(known)};
}

Variables build(const Definition& network, const NamedParameters& state, const Variables& inputs,
                bool training) {
  Values values;
  for (const auto& [name, tensor] : network.constants) values[name] = Value::of(tensor);
  const auto stored = stored_names(network);
  for (const auto& [name, parameter] : state) {
    if (stored.contains(name)) values[stored.at(name)] = {.parameter = parameter};
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    values[network.declared[i].name] = input_value(network, i, inputs[i]);
  }
  Mode mode = network.mode;
  mode.training = training;
  return interpret(network.nodes, std::move(values), network.outputs, mode);
}

/// The first size of the first input, or 0 if the file does not fix one.
std::int64_t fixed_batch(const Definition& network) {
  if (network.declared.empty()) return 0;
  const Shape shape = spec_of(network.declared.front()).shape;
  return shape.empty() || !shape[0].is_known() ? 0 : std::max<std::int64_t>(shape[0].value(), 0);
}

std::vector<bool> batched_inputs(const Definition& network) {
  const Size batch = fixed_batch(network);
  std::vector<bool> batched;
  for (const ValueInfo& input : network.declared) {
    batched.push_back(input.shape && !input.shape->empty() && input.shape->front() == batch);
  }
  return batched;
}

Variables build_freed(const Definition& network, const NamedParameters& state,
                      const Variables& inputs, bool training) {
  return with_free_batch(
      fixed_batch(network), inputs, batched_inputs(network), network.outputs,
      [&](const Variables& as_fixed) { return build(network, state, as_fixed, training); });
}

void build_on_trial(const Definition& network) {
  const Program program;
  const ProgramGuard guard(program, Program());
  Variables inputs;
  for (const InputSpec& spec : network.inputs) {
    inputs.push_back(data(spec.name, spec.shape, spec.dtype));
  }
  (network.is_freed ? build_freed : build)(network, network.state, inputs, false);
}

void try_to_free_batch(Definition& network) {
  const std::vector<InputSpec> as_declared = network.inputs;
  network.is_freed = true;
  const std::vector<bool> batched = batched_inputs(network);
  for (std::size_t i = 0; i < batched.size(); ++i) {
    if (batched[i]) network.inputs[i].shape[0] = Dim::symbol("batch");
  }
  try {
    build_on_trial(network);
  } catch (const InternalError&) {
    throw;
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    network.batch_stays_because = error.what();
    network.notes.push_back(fmt::format("the batch size stays fixed at {}, because {}",
                                        fixed_batch(network), error.what()));
    network.is_freed = false;
    network.inputs = as_declared;
  }
}

/// An input that is too large to be followed while the program is built is data, such as an image.
/// A node that takes a shape from it is refused.
bool may_decide_shapes(const InputSpec& input) {
  double count = 1;
  for (const Dim& size : input.shape) {
    if (size.is_known() && size.value() >= 0) count *= static_cast<double>(size.value());
  }
  return count <= Known::kMostElements;
}

void fix_length(std::vector<ValueInfo>& inputs, std::int64_t length) {
  for (ValueInfo& input : inputs) {
    for (std::size_t axis = 1; input.shape && axis < input.shape->size(); ++axis) {
      Size& size = (*input.shape)[axis];
      if (std::holds_alternative<std::string>(size)) size = length;
    }
  }
}

/// Drops what the outputs do not need, and builds the graph once to find its faults early.
Network finish(Definition network) {
  const NameSet needed = prune_nodes(network.nodes, network.outputs);
  std::erase_if(network.constants, [&](const auto& one) { return !needed.contains(one.first); });
  std::erase_if(network.verdicts,
                [&](const auto& one) { return !needed.contains(one.stored_name); });
  const auto stored = stored_names(network);
  std::erase_if(network.state, [&](const auto& one) { return !stored.contains(one.first); });
  for (const auto& [name, stored_name] : stored) network.own_names[stored_name] = name;
  for (std::size_t i = 0; i < network.nodes.size(); ++i) {
    for (const std::string& output : network.nodes[i].outputs) {
      if (!output.empty()) network.producers[output] = i;
    }
  }

  const NameSet shapes = shape_values(network.nodes);
  bool can_build = true;
  network.notes = network.notes_on_weights;
  for (const ValueInfo& input : network.declared) {
    network.inputs.push_back(spec_of(input));
    if (shapes.contains(input.name) && may_decide_shapes(network.inputs.back())) {
      network.shape_inputs.push_back(input.name);
    }
    if (!input.shape) network.notes.push_back("the input '" + input.name + "' declares no shape");
    can_build = can_build && input.shape && network.shape_inputs.empty();
  }
  if (!can_build) network.batch_stays_because = "the inputs' shapes do not settle the graph's";
  try {
    if (can_build) build_on_trial(network);
    if (can_build && network.free_batch && fixed_batch(network) != 0) try_to_free_batch(network);
  } catch (const FreeSizeError& error) {
    if (network.length > 0) {
      fix_length(network.declared, std::exchange(network.length, 0));
      network.inputs.clear();
      return finish(std::move(network));
    }
    network.batch_stays_because = error.what();
    network.notes.emplace_back(error.what());
  }
  return std::move(network).into_network();
}

void fix_inputs(const std::map<std::string, Tensor>& values, Definition& network) {
  for (const auto& [name, value] : values) {
    const auto input = std::ranges::find(network.declared, name, &ValueInfo::name);
    if (input == network.declared.end()) fail("it has no input '{}' to fix", name);
    network.constants[name] = value.converted(input->dtype).clone();
    network.declared.erase(input);
  }
}

/// From a Keras 3 model, tf2onnx may leave a constant such as a Normalization's mean among the
/// inputs, without its value. It has a fixed shape, and the name of a tensor inside a layer.
void note_lost_constants(Definition& network) {
  for (const ValueInfo& input : network.declared) {
    const bool is_inner = input.name.find('/') != std::string::npos && input.name.ends_with(":0");
    const auto is_fixed = [](const Size& size) { return size.index() == 0; };
    if (&input == &network.declared.front() || !is_inner || !input.shape ||
        !std::ranges::all_of(*input.shape, is_fixed)) {
      continue;
    }
    network.notes_on_weights.push_back(fmt::format(
        "the input '{}' looks like a constant whose value tf2onnx left out: export a SavedModel, "
        "and convert that with `python -m tf2onnx.convert --saved-model`",
        input.name));
  }
}

Network network_of(File file, const LoadOptions& options, std::int64_t length = 0) {
  Graph& graph = file.graph;
  Definition network{.outputs = options.outputs,
                     .mode = {.opset = file.opset,
                              .update_statistics = options.update_statistics,
                              .from_pytorch = file.producer == "pytorch"},
                     .free_batch = options.free_batch,
                     .files = file.paths,
                     .half_types = file.half_types,
                     .length = length};
  if (options.outputs.empty()) {
    for (const ValueInfo& output : graph.outputs) network.outputs.push_back(output.name);
  }
  Names values = computed_names(graph.inputs, graph.nodes);
  NameSet stored;
  for (const Stored& initializer : graph.initializers) stored.insert(initializer.name);
  values.insert(values.end(), stored.begin(), stored.end());
  // Older files list their initializers among the inputs.
  std::erase_if(graph.inputs, [&](const ValueInfo& input) { return stored.contains(input.name); });
  check_outputs(network.outputs, values);
  check_support(file, prune_nodes(graph.nodes, network.outputs));
  if (file.opset < 1 && !graph.nodes.empty()) fail("it names no opset, so it may be cut short");

  const std::string prefix = unique_name("onnx") + ".";
  for (const Initial& initial :
       take_initializers(file, options.trainable, network.notes_on_weights)) {
    const Verdict& verdict = initial.verdict;
    if (!verdict.reason.empty()) network.verdicts.push_back(verdict);
    if (verdict.kind == Verdict::Kind::constant) {
      network.constants[verdict.stored_name] = widened(initial.value);
    } else {
      network.state.emplace_back(verdict.name, parameter_of(initial, prefix));
    }
  }
  network.metadata = std::move(file.metadata);
  network.declared = std::move(graph.inputs);
  network.nodes = std::move(graph.nodes);
  fix_inputs(options.fixed_inputs, network);
  if (file.producer == "tf2onnx") note_lost_constants(network);
  return finish(std::move(network));
}

}  // namespace

Network::Network(std::shared_ptr<const Definition> definition)
    : Layer("Network"), definition_(std::move(definition)) {
  for (const auto& [name, parameter] : definition_->state) add_parameter(name, parameter);
}

const std::vector<InputSpec>& Network::inputs() const { return definition_->inputs; }
const Names& Network::shape_inputs() const { return definition_->shape_inputs; }
const Names& Network::output_names() const { return definition_->outputs; }
const std::vector<Verdict>& Network::verdicts() const { return definition_->verdicts; }
const std::vector<std::filesystem::path>& Network::files() const { return definition_->files; }
const Metadata& Network::metadata() const { return definition_->metadata; }
const std::map<std::string, DType>& Network::half_types() const { return definition_->half_types; }
const Names& Network::notes() const { return definition_->notes; }

Names Network::constant_names() const {
  Names names;
  for (const Verdict& verdict : verdicts()) {
    if (verdict.kind == Verdict::Kind::buffer || verdict.kind == Verdict::Kind::constant) {
      names.push_back(verdict.name);
    }
  }
  std::ranges::sort(names);
  return names;
}

Names Network::value_names() const {
  return computed_names(definition_->declared, definition_->nodes);
}

Network::Source Network::source_of(const std::string& value) const {
  const Definition& network = *definition_;
  if (!network.producers.contains(value)) return {};
  const Node& node = network.nodes[network.producers.at(value)];
  Source source{node.op, node.inputs};
  for (std::string& name : source.inputs) {
    if (network.own_names.contains(name)) name = network.own_names.at(name);
  }
  return source;
}

Network Network::cut(const Names& outputs) const {
  check_outputs(outputs, value_names());
  const Definition& whole = *definition_;
  Network part = finish({whole.declared, whole.nodes, outputs, named_state(), whole.constants,
                         whole.metadata, whole.mode, whole.free_batch, whole.notes_on_weights,
                         whole.verdicts, whole.files, whole.half_types});
  part.train(training());
  return part;
}

Variables Network::forward_all(const Variables& inputs) const {
  const Definition& network = *definition_;
  expect_inputs(inputs, network.inputs.size(), network.inputs.size());
  const std::int64_t batch = fixed_batch(network);
  if (batch != 0 && inputs[0].rank() > 0 && inputs[0].dim(0) != batch) {
    if (network.is_freed) return build_freed(network, named_state(), inputs, training());
    ir::refuse("Network", inputs, "the batch size must be {}, as the file has it, because {}",
               batch, network.batch_stays_because);
  }
  return build(network, named_state(), inputs, training());
}

Network load(const std::filesystem::path& path, const LoadOptions& options) {
  return load_with_length(path, options, 0);
}

Network load_with_length(const std::filesystem::path& path, const LoadOptions& options,
                         std::int64_t length) {
  File file = read_file(path);
  return with_context("cannot load '" + path.string() + "'", [&] {
    return naming_a_cut([&] { return network_of(std::move(file), options, length); },
                        [&] { return read_file(path); }, options);
  });
}

Network load_bytes(std::string_view bytes, const LoadOptions& options) {
  File file = read_bytes(bytes);
  return with_context("cannot load the ONNX model", [&] {
    return naming_a_cut([&] { return network_of(std::move(file), options); },
                        [&] { return read_bytes(bytes); }, options);
  });
}

}  // namespace oarlock::onnx

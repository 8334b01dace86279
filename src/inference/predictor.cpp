#include <algorithm>
#include <mutex>

#include "base/error_context.h"
#include "base/ints.h"
#include "inference/compiler.h"
#include "oarlock/onnx/load.h"
#include "onnx/export/eval_graph.h"

namespace oarlock::inference {

struct Port {
  Port(InputSpec declared, bool input) : spec(std::move(declared)), is_input(input) {}

  InputSpec spec;
  bool is_input;
  std::mutex mutex;
  Tensor value;
  /// From `reshape`, for the next value.
  std::optional<Ints> next_shape;

  Tensor get() {
    const std::lock_guard lock(mutex);
    return value;
  }

  void set(Tensor given) {
    const std::lock_guard lock(mutex);
    if (const auto shape = std::exchange(next_shape, std::nullopt);
        shape && *shape != given.shape()) {
      if (given.shape().size() != 1 || given.size() != element_count(*shape)) {
        fail("the input '{}' was reshaped to {}, but its value is {}", spec.name, to_string(*shape),
             to_string(given.shape()));
      }
      given = given.reshaped(*shape);
    }
    value = std::move(given);
  }
};

namespace {

using Ports = std::vector<std::shared_ptr<Port>>;

/// What clones share.
struct Model {
  std::shared_ptr<Compiler> compiler;
  std::vector<InputSpec> inputs;
  std::vector<InputSpec> outputs;
  FetchList fetches;
  Metadata metadata;
  Place place;
};

std::shared_ptr<const Model> make_model(const Config& config, const nn::AnyLayer& network,
                                        const std::vector<InputSpec>& inputs,
                                        Compiler::Weights weights) {
  const onnx::EvalGraph traced = onnx::trace(network, inputs);
  auto model =
      std::make_shared<Model>(Model{.compiler = std::make_shared<Compiler>(config, traced.program),
                                    .inputs = traced.inputs,
                                    .metadata = traced.metadata,
                                    .place = config.place.value_or(CPUPlace())});
  model->compiler->freeze_now(weights);
  ir::Graph& graph = ir::Access::graph(model->compiler->program());
  for (std::size_t i = 0; i < traced.outputs.size(); ++i) {
    const Variable output = ir::Access::variable(graph, ir::resolve(graph, traced.outputs[i]));
    model->outputs.push_back({traced.output_names[i], output.shape(), output.dtype()});
    model->fetches.emplace_back(output);
  }
  return model;
}

Ports ports_for(const std::vector<InputSpec>& specs, bool are_inputs) {
  Ports ports;
  for (const InputSpec& spec : specs) ports.push_back(std::make_shared<Port>(spec, are_inputs));
  return ports;
}

std::vector<std::string> names_of(const std::vector<InputSpec>& specs) {
  std::vector<std::string> names;
  names.reserve(specs.size());
  for (const InputSpec& spec : specs) names.push_back(spec.name);
  return names;
}

std::shared_ptr<Port> port_named(const Ports& ports, const char* noun, const std::string& name) {
  std::string known;
  for (const auto& port : ports) {
    if (port->spec.name == name) return port;
    known += (known.empty() ? "'" : ", '") + port->spec.name + "'";
  }
  fail("the model has no {} '{}'; it has {}", noun, name, known.empty() ? "none" : known);
}

void expect_input(const Port& port, const char* call) {
  if (!port.is_input) fail("{} is for inputs, but '{}' is an output", call, port.spec.name);
}

Tensor in_dtype_of(const InputSpec& spec, const Tensor& value) {
  if (!value.defined()) fail("the input '{}' has no value", spec.name);
  if (value.dtype() == spec.dtype) return value;
  return with_context("the input '" + spec.name + "'", [&] { return value.converted(spec.dtype); });
}

}  // namespace

const std::string& Handle::name() const { return port_->spec.name; }
DType Handle::type() const { return port_->spec.dtype; }

Ints Handle::shape() const {
  const std::lock_guard lock(port_->mutex);
  if (port_->next_shape) return *port_->next_shape;
  if (port_->value.defined()) return port_->value.shape();
  Ints sizes;
  for (const Dim& size : port_->spec.shape) sizes.push_back(size.is_known() ? size.value() : -1);
  return sizes;
}

void Handle::reshape(const Ints& shape) const {
  expect_input(*port_, "reshape");
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; }))
    fail("the input '{}' cannot have the shape {}", name(), to_string(shape));
  const std::lock_guard lock(port_->mutex);
  port_->next_shape = shape;
}

void Handle::copy_from_cpu(const Tensor& value) const {
  expect_input(*port_, "copy_from_cpu");
  const Tensor converted = in_dtype_of(port_->spec, value);
  port_->set(converted.data() == value.data() ? value.clone() : converted);
}

void Handle::share_external_data(const Tensor& value) const {
  expect_input(*port_, "share_external_data");
  if (!value.defined() || value.dtype() != type()) {
    fail("the input '{}' can share only a tensor of {}; copy_from_cpu converts others", name(),
         to_string(type()));
  }
  port_->set(value);
}

Tensor Handle::copy_to_cpu() const {
  const Tensor value = port_->get();
  if (!value.defined()) {
    fail("'{}' has no value: {}", name(),
         port_->is_input ? "none was copied in" : "run the predictor first");
  }
  return value.clone();
}

struct Predictor::State {
  explicit State(std::shared_ptr<const Model> shared)
      : model(std::move(shared)),
        program(model->compiler->program()),
        executor(model->place),
        inputs(ports_for(model->inputs, true)),
        outputs(ports_for(model->outputs, false)) {
    attach(program, model->compiler);
  }

  Feed feed_of(const std::vector<Tensor>& values) const {
    if (values.size() != model->inputs.size())
      fail("the model takes {} inputs, but {} were given", model->inputs.size(), values.size());
    Feed feed;
    for (std::size_t i = 0; i < values.size(); ++i)
      feed[model->inputs[i].name] = in_dtype_of(model->inputs[i], values[i]);
    return feed;
  }

  std::shared_ptr<const Model> model;
  CompiledProgram program;
  Executor executor;
  /// For the run counter of a model that draws random numbers.
  Scope scope;
  Ports inputs;
  Ports outputs;
};

const std::vector<InputSpec>& Predictor::inputs() const { return state_->model->inputs; }
std::vector<std::string> Predictor::get_input_names() const { return names_of(inputs()); }
const Metadata& Predictor::metadata() const { return state_->model->metadata; }
CompileReport Predictor::report() const { return state_->program.report(); }
Predictor Predictor::clone() const { return Predictor(std::make_shared<State>(state_->model)); }

std::vector<std::string> Predictor::get_output_names() const {
  return names_of(state_->model->outputs);
}

Handle Predictor::get_input_handle(const std::string& name) const {
  return Handle(port_named(state_->inputs, "input", name));
}

Handle Predictor::get_output_handle(const std::string& name) const {
  return Handle(port_named(state_->outputs, "output", name));
}

void Predictor::run() const {
  // A run that is refused must not leave the results of the one before.
  for (const auto& port : state_->outputs) port->set({});
  std::vector<Tensor> values;
  for (const auto& port : state_->inputs) values.push_back(port->get());
  const std::vector<Tensor> results = run(values);
  for (std::size_t i = 0; i < results.size(); ++i) state_->outputs[i]->set(results[i]);
}

std::vector<Tensor> Predictor::run(const std::vector<Tensor>& inputs) const {
  return state_->executor.run(state_->program, state_->feed_of(inputs), state_->model->fetches,
                              state_->scope);
}

std::vector<KernelTime> Predictor::profile(const std::vector<Tensor>& inputs) const {
  return state_->executor.profile(state_->program, state_->feed_of(inputs), state_->model->fetches,
                                  state_->scope);
}

Predictor create_predictor(const Config& config) {
  check(config);
  if (config.model.empty() == config.model_bytes.empty())
    fail("a predictor's Config needs a model: either a file, or its bytes");
  std::filesystem::path path = config.model;
  std::error_code unknown;
  if (!path.empty() && !is_regular_file(path, unknown) &&
      exists(std::filesystem::path(path) += ".onnx", unknown)) {
    path += ".onnx";
  }
  const nn::AnyLayer network =
      path.empty() ? onnx::load_bytes(config.model_bytes) : onnx::load(path);
  return Predictor(std::make_shared<Predictor::State>(
      make_model(config, network, {}, Compiler::Weights::shared)));
}

Predictor create_predictor(const Config& config, const nn::AnyLayer& network,
                           const std::vector<InputSpec>& inputs) {
  if (!config.model.empty() || !config.model_bytes.empty())
    fail("a predictor takes either a network or a Config with a model, not both");
  return Predictor(std::make_shared<Predictor::State>(
      make_model(config, network, inputs, Compiler::Weights::copied)));
}

}  // namespace oarlock::inference

// Cuts a loaded graph, pools it and gives it a head.

#include "fine_tune/ending.h"

#include <algorithm>

#include "base/error.h"
#include "base/ints.h"
#include "fine_tune/inputs.h"
#include "ir/builder.h"
#include "ir/graph.h"
#include "oarlock/nn/common.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/softmax.h"

namespace oarlock::fine_tune {
namespace {

using Source = onnx::Network::Source;

bool is_one_of(const std::string& op, std::initializer_list<std::string_view> ops) {
  return std::ranges::find(ops, op) != ops.end();
}

/// The op behind a value, past those that only hand it on.
Source real_source(const onnx::Network& graph, const std::string& value) {
  Source source = graph.source_of(value);
  while (is_one_of(source.op, {"Identity", "Cast"})) source = graph.source_of(source.inputs[0]);
  return source;
}

struct Activated {
  std::string op;
  std::string input;
  /// Its result is reshaped or transposed before it is the value.
  bool rearranged = false;
};

Activated split_activation(const onnx::Network& graph, const std::string& value) {
  bool rearranged = false;
  bool transposed = false;
  const auto source_of = [&](const std::string& name) {
    Source source = real_source(graph, name);
    while (is_one_of(source.op, {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose"})) {
      rearranged = true;
      transposed = transposed || source.op == "Transpose";
      source = real_source(graph, source.inputs.at(0));
    }
    return source;
  };
  Source source = source_of(value);
  if (source.op == "Log") {
    source = source_of(source.inputs.at(0));
    source.op = source.op == "Softmax" ? "LogSoftmax" : "";
  }
  if (!is_one_of(source.op, {"Softmax", "LogSoftmax", "Sigmoid"})) return {"", value};
  // Exporters write a softmax over channels as one over the last axis, between two transposes.
  const Source before = real_source(graph, source.inputs.at(0));
  const bool moved_there = transposed && before.op == "Transpose";
  return {source.op, (moved_there ? before : source).inputs.at(0), rearranged};
}

/// The op behind a variable, and its first operand.
std::pair<ir::Node, Variable> last_step(const Variable& result) {
  ir::Graph& graph = ir::Access::graph(result);
  const std::lock_guard lock(graph.mutex);
  const ir::Node& node = *graph.producer(ir::Access::id(result));
  return {node, ir::Access::variable(graph, node.inputs.at(0))};
}

/// What the final activation took, in the arrangement of `result`.
Variable before_activation(const Variable& result) {
  const auto [node, operand] = last_step(result);
  if (node.is(ops::kSoftmax) || node.is(ops::kSigmoid)) return operand;
  const Variable logits = before_activation(operand);
  return node.is(ops::kLog) ? logits : ir::emit(*node.op, {logits}, node.attrs);
}

/// The weight that the value is, perhaps transposed. Undefined for any other value.
Parameter weight_behind(const onnx::Network& graph, std::string value) {
  while (!graph.parameter(value).defined()) {
    const Source source = graph.source_of(value);
    if (!is_one_of(source.op, {"Identity", "Cast", "Transpose"})) break;
    value = source.inputs[0];
  }
  return graph.parameter(value);
}

/// The input of the linear layer or 1x1 convolution that gives the value, or "".
std::string input_of_linear(const onnx::Network& graph, const std::string& value) {
  Source source = real_source(graph, value);
  if (source.op == "Add") {
    const bool bias_first = weight_behind(graph, source.inputs[0]).defined();
    if (!bias_first && !weight_behind(graph, source.inputs[1]).defined()) return "";
    source = real_source(graph, source.inputs[bias_first ? 1 : 0]);
  }
  if (!is_one_of(source.op, {"Gemm", "MatMul", "Conv"})) return "";
  const Parameter weight = weight_behind(graph, source.inputs[1]);
  if (!weight.defined()) return "";
  const Ints& shape = weight.shape();
  const bool pointwise = shape.size() < 2 || element_count(shape) == shape[0] * shape[1];
  return pointwise ? source.inputs[0] : "";
}

Variable built(const onnx::Network& graph, const std::string& value) {
  const ProgramGuard guard(Program(), Program{});
  return graph.cut({value}).call(declare(graph.inputs())).front();
}

/// Whether the nearest op that has features at all has them on axis 1.
std::optional<bool> has_channels_first(const onnx::Network& graph, std::string value) {
  for (;;) {
    const Source source = graph.source_of(value);
    if (source.op.starts_with("Conv") || source.op.ends_with("Pool") ||
        is_one_of(source.op, {"BatchNormalization", "InstanceNormalization", "Resize"})) {
      return true;
    }
    if (is_one_of(source.op, {"MatMul", "Gemm", "LayerNormalization"})) return false;
    if (source.inputs.empty() || is_one_of(source.op, {"Transpose", "Reshape"})) return {};
    const bool weight_first = weight_behind(graph, source.inputs[0]).defined();
    value = weight_first ? source.inputs.back() : source.inputs.front();
  }
}

std::int64_t feature_axis(const onnx::Network& graph, const std::string& value,
                          const Shape& shape) {
  const std::int64_t last = std::ssize(shape) - 1;
  if (shape[1].is_known() != shape[last].is_known()) return shape[1].is_known() ? 1 : last;
  return has_channels_first(graph, value).value_or(shape.size() > 3) ? 1 : last;
}

/// None if it runs along several axes at once, as it may before opset 13.
std::optional<std::int64_t> softmax_axis(const Variable& result) {
  const auto [node, operand] = last_step(result);
  if (node.is(ops::kSoftmax)) return result.rank() - 1;
  const std::optional<std::int64_t> before = softmax_axis(operand);
  if (before && node.is(ops::kTranspose)) {
    const Ints order = node.attrs.ints("permutation");
    return std::ranges::find(order, *before) - order.begin();
  }
  if (!before || !node.is(ops::kReshape)) return before;
  const auto stride = [](const Shape& shape, std::int64_t axis) {
    return element_count(Shape(shape.begin() + axis + 1, shape.end()));
  };
  for (std::int64_t axis = result.rank() - 1; axis >= 0; --axis) {
    if (result.dim(axis) == operand.dim(*before) &&
        stride(result.shape(), axis) == stride(operand.shape(), *before)) {
      return axis;
    }
  }
  return {};
}

/// The input that tells a sequence's positions from its padding.
struct Mask {
  std::size_t input = 0;
  /// What it holds at padding, or else at the other positions.
  std::int64_t value = 0;
  bool marks_padding = true;
};

/// `T` and `min(T, 512)` are, but audio's samples and its frames are not. A run checks it.
bool may_be_same_length(const Dim& input, const Dim& output) {
  const Dim trial = input.is_known() && input != -1 ? input : 2;
  return output.substitute([&](const std::string&) { return trial; }) == trial;
}

std::optional<Mask> find_mask(const std::vector<InputSpec>& inputs, const Dim& length,
                              const Options& options, std::vector<std::string>& notes) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const InputSpec& input = inputs[i];
    if (input.shape.size() != 2 || !mentions(input.name, "mask")) continue;
    if (!may_be_same_length(input.shape[1], length)) {
      notes.push_back(
          fmt::format("'{}' has another length than the output, so the mean takes in "
                      "every position",
                      input.name));
      return {};
    }
    const bool inverted = mentions(input.name, "pad");
    notes.push_back(fmt::format("the mean is over the positions where '{}' is {}0", input.name,
                                inverted ? "" : "not "));
    return Mask{.input = i, .marks_padding = !inverted};
  }
  if (options.tokenizer && inputs.size() == 1) return Mask{.value = options.tokenizer->pad_id()};
  return {};
}

/// A cut graph and what follows it. Its weights keep the names that the file gave them.
class Extended : public nn::Layer {
 public:
  explicit Extended(const onnx::Network& body) : Layer("Tuned"), body_(body) {
    for (const auto& [name, parameter] : body.named_state()) add_parameter(name, parameter);
  }

  void add_head(std::int64_t width, std::int64_t classes) {
    std::string name = "head";
    for (int n = 1; parameter(name + ".weight").defined() || parameter(name + ".bias").defined();) {
      name = fmt::format("head_{}", n++);
    }
    // Without a startup program, its weights have their values at once, as the file's have.
    const Program scratch;
    const ir::BuildScope scope({.main = ir::Access::graph(scratch).shared_from_this()});
    head_ = add_sublayer(name, nn::Linear(width, classes));
  }

  Variables forward_all(const Variables& inputs) const override {
    body_.train(training());
    Variable x = body_.call(inputs).front();
    if (bypasses) x = before_activation(x);
    if (!pool.empty()) x = pooled(move_axis(x, features, -1), inputs);
    const std::int64_t axis = pool.empty() ? features : -1;
    if (head_.defined()) x = move_axis(head_(cast(move_axis(x, axis, -1), float32)), -1, axis);
    if (activation == "Sigmoid") return {sigmoid(x)};
    if (activation == "Softmax") return {nn::functional::softmax(x, axis)};
    return {activation.empty() ? x : nn::functional::log_softmax(x, axis)};
  }

  /// The body's own final activation.
  bool bypasses = false;
  std::int64_t features = -1;
  std::string pool;
  std::optional<Mask> mask;
  std::string activation;

 private:
  Variable pooled(const Variable& features_last, const Variables& inputs) const {
    const Variable x = flatten(features_last, 1, -2);
    if (pool == "first") return select(x, 1, 0);
    if (!mask) return mean(x, {1});
    const Variable marked =
        equal(cast(inputs[mask->input], float32), static_cast<double>(mask->value));
    const Variable counts = unsqueeze(mask->marks_padding ? logical_not(marked) : marked, {-1});
    // A graph may well leave NaN in its padding.
    return sum(where(counts, x, 0), {1}) / maximum(sum(cast(counts, x.dtype()), {1}), 1);
  }

  onnx::Network body_;
  nn::AnyLayer head_;
};

/// The one that the loss holds already.
bool suits(const std::string& activation, const std::string& loss) {
  return activation == "Sigmoid" ? loss == "bce" : !activation.empty() && loss == "cross_entropy";
}

/// The graph's own end, less the activation that the loss holds.
Ending own_ending(const onnx::Network& graph, const std::string& value, const Options& options,
                  std::vector<std::string>& notes) {
  const bool is_output = std::ranges::count(graph.output_names(), value) > 0;
  Ending ending{.shipped = is_output ? graph : graph.cut({value})};
  const Activated end = split_activation(graph, value);
  bool bypassed = suits(end.op, options.loss);
  if (bypassed && end.op != "Sigmoid") {
    const std::int64_t axis = softmax_axis(built(graph, value)).value_or(0);
    bypassed = axis > 0;
    if (bypassed) ending.class_axis = {.likely = axis, .certain = true};
  } else if (has_channels_first(graph, value).value_or(false)) {
    ending.class_axis.likely = 1;
  }
  if (bypassed) {
    ending.activation = end.op;
  } else if (!end.op.empty() && options.loss != "mse") {
    notes.push_back(fmt::format("the loss {} takes the result of the final {} for logits",
                                options.loss, end.op));
  }
  const Source last = real_source(graph, value);
  if (is_one_of(last.op, {"Clip", "ReduceMean", "Mean"}) &&
      suits(split_activation(graph, last.inputs.at(0)).op, options.loss)) {
    notes.push_back(fmt::format(
        "the loss {} takes the {} of probabilities for logits; --output can choose the real ones",
        options.loss, last.op));
  }
  if (bypassed && end.rearranged) {
    Extended logits(graph.cut({value}));
    logits.bypasses = true;
    ending.trained = logits;
  } else {
    ending.trained = graph.cut({bypassed ? end.input : value});
  }
  return ending;
}

struct Cut {
  std::string value;
  /// For the export to end in.
  std::string activation;
};

Cut choose_cut(const onnx::Network& graph, const std::string& value, const Options& options,
               std::vector<std::string>& notes) {
  const Activated end = split_activation(graph, value);
  if (options.classes == 0)
    return suits(end.op, options.loss) ? Cut{end.input, end.op} : Cut{value};
  Cut cut{value};
  if (options.output.empty()) {
    cut.value = end.input;
    if (!end.op.empty() && options.loss != "mse") {
      const char* usual = options.loss == "bce" ? "Sigmoid" : "Softmax";
      cut.activation = suits(end.op, options.loss) ? end.op : usual;
    }
    if (const std::string input = input_of_linear(graph, end.input); !input.empty()) {
      notes.push_back(fmt::format("the new head replaces the last layer, and takes '{}'", input));
      cut.value = input;
      return cut;
    }
  }
  notes.push_back(fmt::format("the new head takes '{}'", cut.value));
  return cut;
}

}  // namespace

std::string activation_of(const onnx::Network& graph, const std::string& value) {
  return split_activation(graph, value).op;
}

Ending make_ending(const onnx::Network& graph, const Options& options,
                   std::vector<std::string>& notes) {
  if (!is_one_of(options.pool, {"", "mean", "first"})) {
    fail("pooling must be mean or first, not '{}'", options.pool);
  }
  if (options.classes < 0 || (options.classes == 1 && options.loss == "cross_entropy")) {
    fail("a head for {} cannot have {} classes", options.loss, options.classes);
  }
  const std::string value = options.output.empty() ? graph.output_names()[0] : options.output;
  if (options.classes == 0 && options.pool.empty()) return own_ending(graph, value, options, notes);

  const Cut cut = choose_cut(graph, value, options, notes);
  const Variable features = built(graph, cut.value);
  const Shape shape = features.shape();
  if (features.rank() < (options.pool.empty() ? 2 : 3) || !is_floating(features.dtype())) {
    fail("'{}' is {}{}, so it has {}", cut.value, to_string(features.dtype()), to_string(shape),
         options.pool.empty() ? "no features for a head" : "nothing to pool");
  }
  Extended extended(graph.cut({cut.value}));
  extended.features = feature_axis(graph, cut.value, shape);
  extended.pool = options.pool;
  if (options.pool == "mean" && shape.size() == 3) {
    extended.mask = find_mask(graph.inputs(), shape[3 - extended.features], options, notes);
  }
  if (options.classes > 0) {
    const Dim& width = shape[extended.features];
    if (!width.is_known()) {
      fail("a head needs a fixed number of features, but '{}' is {}", cut.value, to_string(shape));
    }
    // After a global pool there is one position, and its axes only stand in the way.
    if (shape.size() > 2 && element_count(Shape(shape.begin() + 1, shape.end())) == width) {
      extended.pool = "first";
    }
    extended.add_head(width.value(), options.classes);
  }
  Ending ending{.trained = extended, .activation = cut.activation};
  ending.class_axis = {.likely = extended.pool.empty() ? extended.features : 1, .certain = true};
  extended.activation = cut.activation;
  ending.shipped = extended;
  return ending;
}

}  // namespace oarlock::fine_tune

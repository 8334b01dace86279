// Cuts a loaded graph, pools it and gives it a head.

#include "fine_tune/ending.h"

#include <algorithm>

#include "base/error.h"
#include "base/ints.h"
#include "fine_tune/inputs.h"
#include "fine_tune/last_layer.h"
#include "fine_tune/logits.h"
#include "ir/builder.h"
#include "ir/graph.h"
#include "oarlock/nn/activation.h"
#include "oarlock/nn/common.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"

namespace oarlock::fine_tune {
namespace {

using Names = std::vector<std::string>;

std::int64_t feature_axis(const onnx::Network& graph, const std::string& value,
                          const Shape& shape) {
  const std::int64_t last = std::ssize(shape) - 1;
  if (shape[1].is_known() != shape[last].is_known()) return shape[1].is_known() ? 1 : last;
  return has_channels_first(graph, value).value_or(shape.size() > 3) ? 1 : last;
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

/// What follows the value that a graph is cut at, in this order.
struct Extension {
  /// The axis that has the features.
  std::int64_t features = -1;
  std::string pool;
  std::optional<Mask> mask;
  std::string head_name;
  nn::AnyLayer head;
  std::string activation;
  /// Unless the result is logits already, it becomes the logits of a softmax or a sigmoid.
  Scores scores;
  bool binary = false;
};

/// A cut graph with an extension on one of its outputs. Its weights keep their names.
class Extended : public nn::Layer {
 public:
  Extended(const onnx::Network& body, Extension extension, std::size_t position = 0)
      : Layer("Tuned"), body_(body), end_(std::move(extension)), position_(position) {
    for (const auto& [name, parameter] : body.named_state()) add_parameter(name, parameter);
    if (end_.head.defined()) add_sublayer(end_.head_name, end_.head);
  }

  Variables forward_all(const Variables& inputs) const override {
    body_.train(training());
    Variables outputs = body_.call(inputs);
    Variable& x = outputs[position_];
    if (!end_.pool.empty()) x = pooled(move_axis(x, end_.features, -1), inputs);
    const std::int64_t axis = end_.pool.empty() ? end_.features : -1;
    if (end_.head.defined()) {
      const Variable scores = end_.head(cast(move_axis(x, axis, -1), float32));
      x = move_axis(cast(scores, x.dtype()), -1, axis);
    }
    if (end_.activation == "Sigmoid") x = sigmoid(x);
    if (end_.activation == "LogSigmoid") x = nn::functional::log_sigmoid(x);
    if (end_.activation == "Softmax") x = nn::functional::softmax(x, axis);
    if (end_.activation == "LogSoftmax") x = nn::functional::log_softmax(x, axis);
    x = logits_of(x, end_.scores, end_.binary);
    return outputs;
  }

 private:
  Variable pooled(const Variable& features_last, const Variables& inputs) const {
    const Variable x = flatten(features_last, 1, -2);
    const std::optional<Mask>& mask = end_.mask;
    if (end_.pool == "first") return select(x, 1, 0);
    if (!mask) return mean(x, {1});
    const Variable marked =
        equal(cast(inputs[mask->input], float32), static_cast<double>(mask->value));
    const Variable counts = unsqueeze(mask->marks_padding ? logical_not(marked) : marked, {-1});
    // A graph may well leave NaN in its padding.
    return sum(where(counts, x, 0), {1}) / maximum(sum(cast(counts, x.dtype()), {1}), 1);
  }

  onnx::Network body_;
  Extension end_;
  std::size_t position_;
};

void add_head(const onnx::Network& body, std::int64_t width, std::int64_t classes, Extension& end) {
  const auto is_taken = [&](const std::string& name) {
    return body.parameter(name + ".weight").defined() || body.parameter(name + ".bias").defined();
  };
  end.head_name = "head";
  for (int n = 1; is_taken(end.head_name); ++n) end.head_name = fmt::format("head_{}", n);
  // Without a startup program, its weights have their values at once, as the file's have.
  const Program scratch;
  const ir::BuildScope scope({.main = ir::Access::graph(scratch).shared_from_this()});
  end.head = nn::Linear(width, classes);
}

/// Whether the loss is that of such scores: a softmax's for cross_entropy, a sigmoid's for bce.
bool suits(const Scores& scores, const std::string& loss) {
  return scores.scale != Scores::Scale::logits &&
         loss == (scores.exclusive ? "cross_entropy" : "bce");
}

/// A regression takes the output as it is.
Scores scores_for_loss(const TrainedValue& target, const Options& options) {
  return options.loss == "mse" ? Scores{} : target.scores;
}

/// The graph's own end. The loss gets the logits behind it.
Ending own_ending(const onnx::Network& graph, const TrainedValue& target, const Options& options) {
  const Scores scores = scores_for_loss(target, options);
  const onnx::Network body = graph.cut({target.value});
  const onnx::Network& shipped =
      std::ranges::count(graph.output_names(), target.value) > 0 ? graph : body;
  Ending ending{.trained = Extended(body, {.scores = scores, .binary = options.loss == "bce"}),
                .shipped = shipped,
                .output_names = shipped.output_names(),
                .verdicts = body.verdicts(),
                .activation = scores.activation()};
  if (scores.class_axis) {
    ending.class_axis = {.likely = scores.class_axis, .certain = true};
  } else if (has_channels_first(graph, target.value).value_or(false)) {
    ending.class_axis.likely = 1;
  }
  return ending;
}

struct Cut {
  std::string value;
  /// For the export to end in.
  std::string activation;
  /// Of the value, where they are not the logits that the loss takes.
  Scores scores;
};

Cut cut_for_pooling(const onnx::Network& graph, const TrainedValue& target,
                    const Options& options) {
  const std::string logits = before_activation(graph, target.value);
  if (logits != target.value && suits(target.scores, options.loss)) {
    return {logits, target.scores.activation()};
  }
  return {.value = target.value, .scores = scores_for_loss(target, options)};
}

Cut cut_for_head(const onnx::Network& graph, const TrainedValue& target, const Options& options,
                 Names& notes) {
  Cut cut{target.value};
  if (options.output.empty()) {
    const Scores& scores = target.scores;
    cut.value = before_activation(graph, target.value);
    if (cut.value == target.value &&
        (scores.exclusive || scores.scale == Scores::Scale::probabilities)) {
      const std::string logits = only_logits(graph, target.value);
      if (logits.empty() && scores.exclusive) {
        fail(
            "'{}' is probabilities that come from no single last layer, so choose the value for "
            "the new head with --output",
            target.value);
      }
      if (!logits.empty()) cut.value = logits;
    }
    if (cut.value != target.value && options.loss != "mse") {
      const char* usual = options.loss == "bce" ? "Sigmoid" : "Softmax";
      cut.activation = suits(scores, options.loss) ? scores.activation() : usual;
    }
    if (const std::string input = input_of_linear(graph, cut.value); !input.empty()) {
      notes.push_back(fmt::format("the new head replaces the last layer, and takes '{}'", input));
      cut.value = input;
      return cut;
    }
  }
  notes.push_back(fmt::format("the new head takes '{}'", cut.value));
  return cut;
}

Extension extension_of(const onnx::Network& body, const Options& options, Names& notes) {
  const std::string& value = body.output_names().front();
  const Variable features = built(body, value);
  const Shape shape = features.shape();
  if (features.rank() < (options.pool.empty() ? 2 : 3) || !is_floating(features.dtype())) {
    fail("'{}' is {}{}, so it has {}", value, to_string(features.dtype()), to_string(shape),
         options.pool.empty() ? "no features for a head" : "nothing to pool");
  }
  Extension end{.features = feature_axis(body, value, shape), .pool = options.pool};
  if (options.pool == "mean" && shape.size() == 3) {
    end.mask = find_mask(body.inputs(), shape[3 - end.features], options, notes);
  }
  if (options.classes == 0) return end;
  const Dim& width = shape[end.features];
  if (!width.is_known()) {
    fail("a head needs a fixed number of features, but '{}' is {}", value, to_string(shape));
  }
  // After a global pool there is one position, and its axes only stand in the way.
  if (shape.size() > 2 && element_count(Shape(shape.begin() + 1, shape.end())) == width) {
    end.pool = "first";
  }
  add_head(body, width.value(), options.classes, end);
  return end;
}

/// The head's output, and those of the graph that it leaves true, in the graph's order.
Names outputs_with_head(const onnx::Network& graph, const std::string& cut,
                        const std::string& head) {
  Names names = graph.output_names();
  if (std::ranges::count(names, head) == 0) return {head};
  const Names others = outputs_apart_from(graph, cut, head);
  std::erase_if(names, [&](const std::string& name) {
    return name != head && std::ranges::count(others, name) == 0;
  });
  return names;
}

}  // namespace

Variable built(const onnx::Network& graph, const std::string& value) {
  const ProgramGuard guard(Program(), Program{});
  const bool is_alone = graph.output_names() == Names{value};
  return (is_alone ? graph : graph.cut({value})).call(declare(graph.inputs())).front();
}

Ending make_ending(const onnx::Network& graph, const TrainedValue& target, const Options& options,
                   Names& notes) {
  if (!options.pool.empty() && options.pool != "mean" && options.pool != "first") {
    fail("pooling must be mean or first, not '{}'", options.pool);
  }
  if (options.classes < 0 || (options.classes == 1 && options.loss == "cross_entropy")) {
    fail("a head for {} cannot have {} classes", options.loss, options.classes);
  }
  if (options.classes == 0 && options.pool.empty()) return own_ending(graph, target, options);

  const bool has_head = options.classes > 0;
  const Cut cut = has_head ? cut_for_head(graph, target, options, notes)
                           : cut_for_pooling(graph, target, options);
  const onnx::Network body = graph.cut({cut.value});
  Extension end = extension_of(body, options, notes);
  Extension for_loss = end;
  for_loss.scores = cut.scores;
  for_loss.binary = options.loss == "bce";
  end.activation = cut.activation;

  const Names names =
      has_head ? outputs_with_head(graph, cut.value, target.output) : Names{target.output};
  const std::size_t position = std::ranges::find(names, target.output) - names.begin();
  Names values = names;
  values[position] = cut.value;
  return {.trained = Extended(body, for_loss),
          .shipped = Extended(names.size() == 1 ? body : graph.cut(values), end, position),
          .output_names = names,
          .verdicts = body.verdicts(),
          .activation = cut.activation.empty() ? cut.scores.activation() : cut.activation,
          .class_axis = {.likely = end.pool.empty() ? end.features : 1, .certain = true}};
}

}  // namespace oarlock::fine_tune

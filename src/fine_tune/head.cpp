#include "fine_tune/head.h"

#include <algorithm>

#include "base/error.h"
#include "fine_tune/contrastive.h"
#include "fine_tune/inputs.h"
#include "fine_tune/logits.h"
#include "oarlock/nn/activation.h"
#include "oarlock/nn/common.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"

namespace oarlock::fine_tune {
namespace {

std::int64_t feature_axis(const Body& body, const Shape& shape) {
  const std::int64_t last = std::ssize(shape) - 1;
  if (shape[1].is_known() != shape[last].is_known()) return shape[1].is_known() ? 1 : last;
  return body.channels_first.value_or(shape.size() > 3) ? 1 : last;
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
                              const DataSpec& spec, Notes& notes) {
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
    // With a tokenizer, the mask holds what that puts into it.
    const bool inverted = spec.tokenizer ? field_of(input.name) == io::TokenField::key_padding_mask
                                         : mentions(input.name, "pad");
    notes.push_back(fmt::format("the mean is over the positions where '{}' is {}0", input.name,
                                inverted ? "" : "not "));
    return Mask{.input = i, .marks_padding = !inverted};
  }
  if (spec.tokenizer && inputs.size() == 1) return Mask{.value = spec.tokenizer->pad_id()};
  return {};
}

/// What follows the value that a body gives, in this order.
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

/// Leaves the sublayers in their modes, since some may have been put into eval mode on purpose.
void set_own_mode(const nn::Layer& layer, bool training) {
  std::vector<std::pair<nn::AnyLayer, bool>> modes;
  for (const auto& entry : layer.named_sublayers()) {
    modes.emplace_back(entry.second, entry.second->training());
  }
  layer.train(training);
  for (const auto& [sublayer, mode] : modes) sublayer->train(mode);
}

/// A body with an extension on one of its outputs. Its weights keep their names.
class Extended : public nn::Layer {
 public:
  Extended(const nn::AnyLayer& body, Extension extension, std::size_t position = 0)
      : Layer("Tuned"), body_(body), end_(std::move(extension)), position_(position) {
    for (const auto& [name, parameter] : body->named_state()) {
      if (body->parameter(name).defined()) add_parameter(name, parameter);
    }
    for (const auto& [name, layer] : body->named_children()) add_sublayer(name, layer);
    if (end_.head.defined()) add_sublayer(end_.head_name, end_.head);
  }

  Variables forward_all(const Variables& inputs) const override {
    if (body_->training() != training()) set_own_mode(*body_, training());
    Variables outputs = body_->call(inputs);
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

  nn::AnyLayer body_;
  Extension end_;
  std::size_t position_;
};

void add_head(const nn::Layer& body, std::int64_t width, std::int64_t classes, Extension& end) {
  const auto is_taken = [&](const std::string& name) {
    return body.sublayer(name).defined() || body.parameter(name + ".weight").defined() ||
           body.parameter(name + ".bias").defined();
  };
  end.head_name = "head";
  for (int n = 1; is_taken(end.head_name); ++n) end.head_name = fmt::format("head_{}", n);
  end.head = nn::Linear(width, classes);
}

Extension extension_of(const Body& body, const Options& options, const DataSpec& spec,
                       Notes& notes) {
  const std::string& value = body.value;
  const Variable features = results_of(*body.layer, body.inputs).front();
  const Shape shape = features.shape();
  if (features.rank() < (options.pool.empty() ? 2 : 3) || !is_floating(features.dtype())) {
    fail("'{}' is {}{}, so it has {}", value, to_string(features.dtype()), to_string(shape),
         options.pool.empty() ? "no features for a head" : "nothing to pool");
  }
  Extension end{.features = feature_axis(body, shape), .pool = options.pool};
  if (options.pool == "mean" && shape.size() == 3) {
    end.mask = find_mask(body.inputs, shape[3 - end.features], spec, notes);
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
  add_head(*body.layer, width.value(), options.classes, end);
  return end;
}

}  // namespace

void expect_valid_head(const Options& options, const std::string& loss) {
  if (!options.pool.empty() && options.pool != "mean" && options.pool != "first") {
    fail("pooling must be mean or first, not '{}'", options.pool);
  }
  if (options.classes < 0 || (options.classes == 1 && loss == "cross_entropy")) {
    fail("a head for {} cannot have {} classes", loss, options.classes);
  }
  if (options.classes > 0 && loss == kContrastive) {
    fail("the loss contrastive tunes embeddings, and needs no head: leave out --classes");
  }
}

Network with_head(const Body& body, const Options& options, const DataSpec& spec, Notes& notes) {
  const bool extended = options.classes > 0 || !options.pool.empty();
  Extension end = extended ? extension_of(body, options, spec, notes) : Extension();
  Extension for_loss = end;
  for_loss.scores = body.scores;
  for_loss.binary = spec.loss == "bce";
  end.activation = body.activation;

  Network network{
      .body = body,
      .trained = Extended(body.layer, for_loss),
      .exported = body.all_outputs.defined() ? body.all_outputs : body.layer,
      .head = end.head_name,
      .activation = body.activation.empty() ? body.scores.activation() : body.activation};
  if (extended) {
    const std::vector<std::string>& names = body.output_names;
    const std::size_t position = std::ranges::find(names, body.trained_output) - names.begin();
    network.exported = Extended(network.exported, end, position);
    network.class_axis = {.likely = end.pool.empty() ? end.features : 1, .certain = true};
  } else if (body.scores.class_axis) {
    network.class_axis = {.likely = body.scores.class_axis, .certain = true};
  } else if (body.channels_first.value_or(false)) {
    network.class_axis.likely = 1;
  }
  return network;
}

}  // namespace oarlock::fine_tune

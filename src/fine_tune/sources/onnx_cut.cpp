#include "fine_tune/sources/onnx_cut.h"

#include <algorithm>

#include "base/error.h"
#include "fine_tune/sources/onnx_last_layer.h"

namespace oarlock::fine_tune {
namespace {

using Names = std::vector<std::string>;

/// Whether the loss is that of such scores: a softmax's for cross_entropy, a sigmoid's for bce.
bool suits(const Scores& scores, const std::string& loss) {
  return scores.scale != Scores::Scale::logits &&
         loss == (scores.exclusive ? "cross_entropy" : "bce");
}

/// A regression takes the output as it is.
Scores scores_for_loss(const TrainedValue& target, const Options& options) {
  return options.loss == "mse" ? Scores{} : target.scores;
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
                 Notes& notes) {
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
    const std::string last =
        target.is_of_table_network ? before_rescaling(graph, cut.value) : cut.value;
    if (const std::string input = input_of_linear(graph, last); !input.empty()) {
      notes.push_back(fmt::format("the new head replaces the last layer, and takes '{}'", input));
      cut.value = input;
      return cut;
    }
  }
  notes.push_back(fmt::format("the new head takes '{}'", cut.value));
  return cut;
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

Body cut_graph(const onnx::Network& graph, const TrainedValue& target, const Options& options,
               Notes& notes) {
  Cut cut{.value = target.value, .scores = scores_for_loss(target, options)};
  if (options.classes > 0) {
    cut = cut_for_head(graph, target, options, notes);
  } else if (!options.pool.empty()) {
    cut = cut_for_pooling(graph, target, options);
  }
  const onnx::Network kept = graph.cut({cut.value});
  Body body{.inputs = graph.inputs(),
            .layer = kept,
            .value = cut.value,
            .channels_first = has_channels_first(graph, cut.value),
            .scores = cut.scores,
            .activation = cut.activation,
            .output_names = {target.output},
            .trained_output = target.output,
            .verdicts = kept.verdicts(),
            .stored = graph.named_state()};
  if (options.classes > 0) {
    body.output_names = outputs_with_head(graph, cut.value, target.output);
    Names values = body.output_names;
    std::ranges::replace(values, target.output, cut.value);
    if (values.size() > 1) body.all_outputs = graph.cut(values);
  } else if (options.pool.empty() && std::ranges::count(graph.output_names(), cut.value) > 0) {
    body.output_names = graph.output_names();
    body.all_outputs = graph;
  }
  return body;
}

}  // namespace oarlock::fine_tune

#include "onnx/import/weights.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/ints.h"
#include "onnx/element_types.h"
#include "onnx/import/interpret.h"
#include "onnx/import/ties.h"

namespace oarlock::onnx {
namespace {

using Kind = Initial::Kind;

bool is_one_of(std::string_view op, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, op) > 0;
}

bool is_float(const Tensor& tensor) { return tensor.defined() && is_floating(tensor.dtype()); }

/// Zeros beside ones, or beside a number low enough to hide a score from a softmax.
bool looks_like_mask(const Tensor& tensor) {
  constexpr float kHiding = -100;
  const Tensor floats = tensor.converted(float32);
  const auto values = floats.span<const float>();
  constexpr float kBelowAnyWeight = -1e8;
  const auto hides = [](float x) { return std::isinf(x) || x <= kBelowAnyWeight; };
  if (std::ranges::any_of(values, hides)) return true;
  const auto both = [&](auto is_other) {
    return std::ranges::all_of(values, [&](float x) { return x == 0 || is_other(x); }) &&
           std::ranges::any_of(values, is_other);
  };
  return both([](float x) { return x <= kHiding; }) ||
         (both([](float x) { return x == 1; }) && !is_uniform(tensor));
}

/// A table of positions, whose first column is the sine or the cosine of the row's number.
bool looks_like_waves(const Tensor& tensor) {
  const std::int64_t width = tensor.shape().size() < 2 ? tensor.size() : tensor.shape().back();
  const std::int64_t rows = std::min<std::int64_t>(tensor.size() / width, 8);
  bool sines = rows > 2;
  bool cosines = sines;
  for (std::int64_t row = 0; row < rows; ++row) {
    sines = sines && std::abs(tensor.at(row * width) - std::sin(row)) < 1e-3;
    cosines = cosines && std::abs(tensor.at(row * width) - std::cos(row)) < 1e-3;
  }
  return sines || cosines;
}

/// PyTorch's newer exporter names a folded `torch.zeros_like(x)` and its kin after the function.
bool is_filler(const Stored& stored) {
  const std::string stem = stored.name.substr(0, stored.name.find_last_not_of("0123456789_") + 1);
  return is_one_of(stem, {"zeros", "ones", "full", "zeros_like", "ones_like", "full_like",
                          "new_zeros", "new_ones", "new_full"}) &&
         is_uniform(stored.value);
}

/// How the nodes use each value, looking through those that only rearrange it.
class Uses {
 public:
  enum Use : std::uint8_t {
    /// Where a layer has its weight or its bias.
    layer = 1U << 0U,
    statistic = 1U << 1U,
    /// Anywhere else that a gradient reaches, and that is no setting.
    operand = 1U << 2U,
    /// Added to a product or a convolution, as a bias is, but also a mask.
    after_product = 1U << 3U,
    /// Under a sine or a cosine.
    angle = 1U << 4U,
    /// One choice of a Where whose other is a mere number, as in the making of a mask.
    beside_number = 1U << 5U,
    /// Its exporter noted that it comes from no parameter.
    buffer = 1U << 6U,
    first_state = 1U << 7U,
  };

  explicit Uses(const Graph& graph) {
    for (const ValueInfo& input : graph.inputs) {
      if (is_floating(input.dtype)) signals_.insert(input.name);
      samples_.insert(input.name);
    }
    for (const Stored& stored : graph.initializers) {
      if (is_float(stored.value) && stored.value.size() > 1) signals_.insert(stored.name);
    }
    std::vector<const Node*> all;
    for_each_node(graph.nodes, [&](const Node& node) {
      all.push_back(&node);
      if (prepares_samples(node)) samples_.insert(node.outputs.begin(), node.outputs.end());
      if (node.op != "Constant") computed_.insert(node.outputs.begin(), node.outputs.end());
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (is_setting(node, i) || !signals_.contains(node.inputs[i])) continue;
        signals_.insert(node.outputs.begin(), node.outputs.end());
      }
      if (lacks_bias(node)) products_.insert(node.outputs.begin(), node.outputs.end());
    });
    std::ranges::reverse(all);
    for (const Node* node : all) {
      for (std::size_t i = 0; i < node->inputs.size(); ++i) uses_[node->inputs[i]] |= use(*node, i);
    }
    for (const std::string& name : graph.buffers) {
      if (of(name) != 0) uses_[name] |= buffer;
    }
  }

  /// Nothing for a value that only nodes without a gradient read.
  unsigned of(const std::string& name) const {
    const auto found = uses_.find(name);
    return found == uses_.end() ? unsigned{operand} : found->second;
  }

 private:
  /// As in `(x - mean) / std` on an input.
  bool prepares_samples(const Node& node) const {
    return is_one_of(node.op, {"Sub", "Div", "Cast", "Transpose"}) && !node.inputs.empty() &&
           samples_.contains(node.inputs[0]);
  }

  bool lacks_bias(const Node& node) const {
    if (is_one_of(node.op, {"Reshape", "Squeeze", "Flatten", "Transpose"}))
      return !node.inputs.empty() && products_.contains(node.inputs[0]);
    return node.inputs.size() == 2 &&
           is_one_of(node.op, {"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose"});
  }

  static bool is_setting(const Node& node, std::size_t i) {
    const Rule* rule = rule_for(node);
    if (rule != nullptr && among(rule->known | rule->type_only, i)) return true;
    if (node.op == "Cast") {
      const auto to = node.attributes.find("to");
      const auto* type =
          to == node.attributes.end() ? nullptr : std::get_if<std::int64_t>(&to->second);
      return type != nullptr && !is_floating(stored_dtype(*type).value_or(int64));
    }
    if (is_one_of(node.op, {"LSTM", "GRU", "RNN"})) return i == 4;
    if (is_one_of(node.op, {"Clip", "Pad", "Pow", "OneHot", "RotaryEmbedding", "STFT"}))
      return i > 0;
    if (is_one_of(node.op, {"SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"})) return i > 0;
    return is_one_of(node.op, {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"});
  }

  bool is_number(const std::string& name) const {
    return !signals_.contains(name) && !computed_.contains(name);
  }

  /// Rotary embeddings multiply positions by stored frequencies, and take sines of that.
  bool is_frequency(const Node& node, std::size_t i) const {
    return is_one_of(node.op, {"MatMul", "Mul", "Einsum"}) && node.inputs.size() == 2 &&
           node.outputs.size() == 1 && of(node.outputs[0]) == angle &&
           computed_.contains(node.inputs[1 - i]) && !signals_.contains(node.inputs[1 - i]);
  }

  unsigned use(const Node& node, std::size_t i) const {
    if (is_setting(node, i) || (i > 0 && prepares_samples(node))) return 0;
    if (is_one_of(node.op,
                  {"Identity", "Cast", "CastLike", "Transpose", "Reshape", "Squeeze", "Unsqueeze",
                   "Flatten", "Expand", "Slice", "Split", "SequenceAt", "Concat"})) {
      unsigned onward = 0;
      for (const std::string& output : node.outputs) onward |= of(output);
      // What is joined to data is not the weight of the layer that reads both.
      const bool keeps_use = onward == 0 || onward == angle || onward == first_state;
      return node.op == "Concat" && !keeps_use ? unsigned{operand} : onward;
    }
    if (is_one_of(node.op, {"LSTM", "GRU", "RNN"}) && i > 4) return first_state;
    if (is_one_of(node.op, {"Sin", "Cos"})) return angle;
    if (is_frequency(node, i)) return 0;

    if (node.op == "Where" && node.inputs.size() == 3 && i > 0 && is_number(node.inputs[3 - i]))
      return operand | beside_number;
    if (node.op == "BatchNormalization" && i > 2) return statistic;
    if (node.op == "Add" && node.inputs.size() == 2 && products_.contains(node.inputs[1 - i])) {
      return operand | after_product;
    }
    const bool is_layer = node.op.ends_with("Normalization") ||
                          is_one_of(node.op, {"Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu",
                                              "LSTM", "GRU", "RNN"});
    return is_layer && i > 0 ? layer : operand;
  }

  std::map<std::string, unsigned> uses_;
  NameSet products_;
  NameSet samples_;
  NameSet computed_;
  /// What follows from float inputs or stored arrays, and not just from ids, shapes and numbers.
  NameSet signals_;
};

Kind kind_of(const Stored& stored, unsigned uses) {
  const Tensor& value = stored.value;
  if (!is_float(value) || value.size() == 0 || uses == 0) return Kind::constant;
  if ((uses & Uses::statistic) != 0) return Kind::statistic;
  // A vector of one number may also stand for a new scale or bias that was merged into it.
  const bool may_be_merged = value.shape().size() == 1 && is_uniform(value);
  if ((uses & Uses::buffer) != 0 && !may_be_merged) return Kind::constant;
  if ((uses & ~unsigned{Uses::buffer}) == Uses::first_state)
    return is_uniform(value) ? Kind::constant : Kind::weight;
  if ((uses & Uses::layer) != 0) {
    // PyTorch's newer exporter makes up a scale of ones and a bias of zeros where a layer has none.
    const bool made_up = stored.name.starts_with("val_") && value.shape().size() == 1 &&
                         is_uniform(value) && (value.at(0) == 0 || value.at(0) == 1);
    return made_up ? Kind::constant : Kind::weight;
  }
  if (looks_like_mask(value) || looks_like_waves(value) || is_filler(stored)) return Kind::constant;
  if ((uses & Uses::beside_number) != 0 && is_uniform(value)) return Kind::constant;
  if (value.size() > 1) return Kind::weight;
  const bool is_bias = (uses & Uses::after_product) != 0 && !value.shape().empty();
  const bool named = stored.name.ends_with("bias") || stored.name.ends_with("weight");
  return is_bias || named ? Kind::weight : Kind::constant;
}

std::map<std::string, Tensor> floats_by_name(const Graph& graph) {
  std::map<std::string, Tensor> floats;
  for (const Stored& stored : graph.initializers) {
    if (is_float(stored.value)) floats[stored.name] = stored.value;
  }
  return floats;
}

/// Some converters store every weight in a Constant node.
void lift_constant_nodes(Graph& graph) {
  const auto is_large = [](const auto& entry) { return entry.second.size() > 1; };
  if (std::ranges::any_of(floats_by_name(graph), is_large)) return;
  const Uses uses(graph);
  const auto is_float_array = [](const Node& node) {
    return node.op == "Constant" && node.outputs.size() == 1 && is_float(constant_of(node)) &&
           !constant_of(node).shape().empty();
  };
  if (std::ranges::none_of(graph.nodes, [&](const Node& node) {
        return is_float_array(node) && (uses.of(node.outputs[0]) & Uses::layer) != 0;
      })) {
    return;
  }
  for (const Node& node : graph.nodes) {
    if (is_float_array(node)) graph.initializers.push_back({node.outputs[0], constant_of(node)});
  }
  std::erase_if(graph.nodes, is_float_array);
}

/// PyTorch's older exporter gives equal parameters their own names through Identity nodes.
void separate_identities(Graph& graph) {
  auto floats = floats_by_name(graph);
  std::erase_if(graph.nodes, [&](const Node& node) {
    if (node.op != "Identity" || node.inputs.size() != 1 || node.outputs.size() != 1 ||
        !floats.contains(node.inputs[0])) {
      return false;
    }
    floats[node.outputs[0]] = floats.at(node.inputs[0]).clone();
    graph.initializers.push_back({node.outputs[0], floats.at(node.outputs[0])});
    return true;
  });
}

/// PyTorch's newer exporter, whose nodes are called `node_...`, merges equal parameters, and its
/// notes may be gone. Layers that share all ones or all zeros are far more often new than tied.
/// Statistics are never tied.
void separate_merged(Graph& graph, const Names& tied, Names& notes) {
  const Uses uses(graph);
  const auto floats = floats_by_name(graph);
  std::map<std::string, int> readers;
  for (Node& node : graph.nodes) {
    for (std::string& name : node.inputs) {
      if (!floats.contains(name) || std::ranges::count(tied, name) > 0) continue;
      const Tensor& value = floats.at(name);
      const Kind kind = kind_of({name, value}, uses.of(name));
      if (kind == Kind::constant || !is_uniform(value)) continue;
      if (kind == Kind::weight && !node.name.starts_with("node_")) continue;
      const int earlier = readers[name]++;
      if (earlier == 0) continue;
      name += fmt::format("#{}", earlier);
      graph.initializers.push_back({name, value.clone()});
    }
  }
  for (const auto& [name, count] : readers) {
    if (count < 2) continue;
    notes.push_back(fmt::format(
        "'{}' holds one number throughout, so the {} places that share it each got their own copy",
        name, count));
  }
}

/// The first slice along `axis`, if all slices are equal. Otherwise undefined.
Tensor repeated_slice(const Tensor& tensor, std::size_t axis) {
  Ints shape = tensor.shape();
  const std::int64_t count = std::exchange(shape[axis], 1);
  const std::int64_t run = element_count(Ints(shape.begin() + std::ptrdiff_t(axis), shape.end()));
  if (tensor.dtype() != float32) return {};
  const auto values = tensor.span<const float>();
  std::vector<float> slice;
  for (std::int64_t start = 0; start < tensor.size(); start += count * run) {
    const auto block = values.subspan(start, count * run);
    if (!std::equal(block.begin() + run, block.end(), block.begin())) return {};
    slice.insert(slice.end(), block.begin(), block.begin() + run);
  }
  return {shape, slice};
}

/// PyTorch's newer exporter stores a class token once for each sample of a fixed batch, under the
/// name of the op that it folded, or none. The copies must stay one weight.
void unfold_expansions(Graph& graph) {
  if (graph.inputs.empty() || !graph.inputs[0].shape || graph.inputs[0].shape->empty()) return;
  const auto* batch = std::get_if<std::int64_t>(&graph.inputs[0].shape->front());
  if (batch == nullptr || *batch < 2) return;
  std::vector<Node> added;
  for (Stored& stored : graph.initializers) {
    const std::string name = stored.name;
    const std::string_view op =
        std::string_view(name).substr(0, name.find_last_not_of("_0123456789") + 1);
    if (!is_float(stored.value)) continue;
    const bool nameless = op == "val" && !is_uniform(stored.value);
    if (!nameless && !is_one_of(op, {"expand", "repeat", "clone"})) continue;
    const Ints shape = stored.value.shape();
    const std::size_t axis = std::ranges::find(shape, *batch) - shape.begin();
    const Tensor one = axis < shape.size() ? repeated_slice(stored.value, axis) : Tensor();
    if (!one.defined() || std::ranges::count(graph.buffers, name) > 0) continue;
    stored = {name + "#one", one};
    added.push_back({"Constant", {}, {name + "#shape"}, {{"value_ints", shape}}});
    added.push_back({"Expand", {stored.name, name + "#shape"}, {name}});
  }
  graph.nodes.insert(graph.nodes.begin(), added.begin(), added.end());
}

}  // namespace

std::vector<Initial> take_initializers(Graph& graph, const Names& trainable, const Names& tied,
                                       Names& notes) {
  lift_constant_nodes(graph);
  unfold_expansions(graph);
  separate_identities(graph);
  separate_merged(graph, tied, notes);
  const NameSet shapes = shape_values(graph.nodes);
  const auto floats = floats_by_name(graph);
  for (const std::string& name : trainable) {
    if (!floats.contains(name)) fail("it has no float initializer '{}' to train", name);
    if (shapes.contains(name)) fail("'{}' decides a shape, so it cannot be trained", name);
  }
  const Uses uses(graph);
  std::vector<Initial> initials;
  for (const Stored& stored : std::exchange(graph.initializers, {})) {
    Kind kind =
        shapes.contains(stored.name) ? Kind::constant : kind_of(stored, uses.of(stored.name));
    if (std::ranges::count(trainable, stored.name) > 0) kind = Kind::weight;
    initials.push_back({stored.name, stored.value, kind});
  }
  return initials;
}

}  // namespace oarlock::onnx

#include "onnx/import/weights/roles.h"

#include "onnx/element_types.h"
#include "onnx/import/interpret.h"
#include "onnx/import/weights/evidence.h"
#include "onnx/import/weights/numbers.h"

namespace oarlock::onnx {
namespace {

bool only_moves(const Node& node) {
  return is_one_of(node.op, {"Identity", "Cast", "CastLike", "Transpose", "Reshape", "Squeeze",
                             "Unsqueeze", "Flatten"});
}

bool rearranges(const Node& node) {
  return only_moves(node) ||
         is_one_of(node.op, {"Expand", "Slice", "Split", "SequenceAt", "Concat"});
}

bool is_product(const Node& node) {
  return is_one_of(node.op, {"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose"});
}

bool is_layer(const Node& node) {
  return is_recurrent(node) || node.op.ends_with("Normalization") || node.op == "PRelu" ||
         (is_product(node) && node.op != "Einsum");
}

bool is_binary(const Node& node, std::initializer_list<std::string_view> ops) {
  return node.inputs.size() == 2 && node.outputs.size() == 1 && is_one_of(node.op, ops);
}

bool is_arithmetic(const Node& node) { return is_binary(node, {"Add", "Sub", "Mul", "Div"}); }

bool scales_colours(const Tensor& kernel) {
  if (kernel.shape() != Ints{3, 3, 1, 1}) return false;
  for (std::int64_t i = 0; i < kernel.size(); ++i) {
    if ((kernel.at(i) != 0) != (i % 4 == 0)) return false;
  }
  return true;
}

bool has_no_gradient(const Node& node, std::size_t i) {
  const Rule* rule = rule_for(node);
  if (rule != nullptr && among(rule->known | rule->type_only, i)) return true;
  if (node.op == "Cast") {
    return !is_floating(stored_dtype(integer_attribute(node, "to", 1)).value_or(int64));
  }
  if (is_recurrent(node) || node.op == "MultiHeadAttention") return i == 4;
  if (is_one_of(node.op, {"Pad", "OneHot", "RotaryEmbedding", "STFT", "SoftmaxCrossEntropyLoss",
                          "NegativeLogLikelihoodLoss"})) {
    return i > 0;
  }
  return is_one_of(node.op, {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"});
}

bool is_first_state(const Node& node, std::size_t i) {
  if (is_recurrent(node)) return i == 5 || i == 6;
  if (node.op == "Loop") return i > 1;
  return node.op == "Scan" &&
         std::ssize(node.inputs) - std::int64_t(i) > integer_attribute(node, "num_scan_inputs", 0);
}

void add_outputs(NameSet& names, const Node& node) {
  for (const std::string& output : node.outputs) {
    if (!output.empty()) names.insert(output);
  }
}

bool any_among(const Names& names, const NameSet& set) {
  return std::ranges::any_of(names, [&](const std::string& name) { return set.contains(name); });
}

}  // namespace

Roles::Roles(const Graph& graph) {
  for (const ValueInfo& input : graph.inputs) {
    if (is_floating(input.dtype)) signals_.insert(input.name);
    data_.insert(input.name);
    samples_.insert(input.name);
  }
  for (const auto& [name, value] : float_initializers(graph)) {
    (value.size() > 1 ? signals_ : scalars_).insert(name);
    if (scales_colours(value)) diagonals_.insert(name);
  }
  for (const ValueInfo& output : graph.outputs) before_output_.insert(output.name);
  std::vector<const Node*> all;
  for_each_node(graph.nodes, [&](const Node& node) {
    all.push_back(&node);
    for (const Graph* body : branches(node)) {
      for (NameSet* names : {&data_, &signals_, &computed_}) {
        for (const ValueInfo& input : body->inputs) names->insert(input.name);
        add_outputs(*names, node);
      }
    }
  });
  for (const Node* node : all) follow(*node);
  std::ranges::reverse(all);
  for (const Node* node : all) assign_roles(*node);
}

/// The roles of the node's results must be known.
void Roles::assign_roles(const Node& node) {
  const bool leads_to_layer = is_layer(node) || is_product(node) || !branches(node).empty() ||
                              any_among(node.outputs, before_layer_);
  if ((only_moves(node) || is_arithmetic(node)) && any_among(node.outputs, before_output_)) {
    before_output_.insert(node.inputs.begin(), node.inputs.end());
  }
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i].empty()) continue;
    roles_[node.inputs[i]] |= role_at(node, i);
    if (leads_to_layer) before_layer_.insert(node.inputs[i]);
  }
}

unsigned Roles::of(const std::string& name) const {
  const auto found = roles_.find(name);
  return found == roles_.end() ? unsigned{role::operand} : found->second;
}

/// Notes what kind of values the node's results are.
void Roles::follow(const Node& node) {
  if (node.op == "Constant") {
    const Tensor value = constant_of(node);
    if (value.size() == 1) add_outputs(scalars_, node);
    return;
  }
  add_outputs(computed_, node);
  const Rule* rule = rule_for(node);
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const bool shape_only = rule != nullptr && among(rule->type_only, i);
    if (!shape_only && data_.contains(node.inputs[i])) add_outputs(data_, node);
    if (!has_no_gradient(node, i) && signals_.contains(node.inputs[i])) add_outputs(signals_, node);
  }
  if (node.inputs.empty()) return;
  for (NameSet* names : {&products_, &norms_, &scaled_norms_, &probabilities_, &scalars_}) {
    if (only_moves(node) && names->contains(node.inputs[0])) add_outputs(*names, node);
  }
  if (is_product(node) && node.inputs.size() == 2) add_outputs(products_, node);
  if (node.op == "Softmax") add_outputs(probabilities_, node);
  // A norm that is written out divides by the deviation, or multiplies by its inverse.
  const bool divides_by_data = is_binary(node, {"Div", "Mul"}) && data_.contains(node.inputs[0]) &&
                               data_.contains(node.inputs[1]);
  if (node.op.ends_with("Normalization") || divides_by_data) add_outputs(norms_, node);
  if (node.op == "Mul" && any_among(node.inputs, norms_)) add_outputs(scaled_norms_, node);
  follow_inputs(node);
  follow_outputs(node);
}

void Roles::follow_outputs(const Node& node) {
  const auto is_data = [&](const std::string& name) { return data_.contains(name); };
  const bool has_stored_operand =
      is_arithmetic(node) && std::ranges::count_if(node.inputs, is_data) == 1;
  const bool adds_bias =
      (is_product(node) && node.op != "Einsum" && node.inputs.size() > 2) ||
      (has_stored_operand && node.op == "Add" && any_among(node.inputs, products_));
  if (adds_bias || ((has_stored_operand || only_moves(node)) && any_among(node.inputs, biased_))) {
    add_outputs(biased_, node);
  }
}

void Roles::follow_inputs(const Node& node) {
  const bool passes_on = (rearranges(node) || node.domain == "ai.onnx.ml" ||
                          is_one_of(node.op, {"Gather", "Clip", "Pad", "Resize", "Log", "Exp",
                                              "Sqrt", "Abs", "Neg", "Pow", "Max", "Min"})) &&
                         std::ranges::all_of(node.inputs, [&](const std::string& name) {
                           return name == node.inputs[0]
                                      ? samples_.contains(name)
                                      : samples_.contains(name) || !data_.contains(name);
                         });
  if (!passes_on && !scales_input(node, 0) && !scales_input(node, 1)) return;
  add_outputs(samples_, node);
  if (is_binary(node, {"Add", "Sub"}) || any_among(node.inputs, shifted_))
    add_outputs(shifted_, node);
  const bool completes = is_binary(node, {"Div"}) && shifted_.contains(node.inputs[0]) &&
                         !scalars_.contains(node.inputs[1]);
  if (completes || any_among(node.inputs, standardised_)) add_outputs(standardised_, node);
}

bool Roles::is_number(const std::string& name) const {
  return !signals_.contains(name) && !computed_.contains(name);
}

/// As `mean` and `std` do in `(x - mean) / std`, and in the sums and products that it folds into.
bool Roles::scales_input(const Node& node, std::size_t i) const {
  if (!is_arithmetic(node)) return false;
  const std::string& other = node.inputs[1 - i];
  if (!samples_.contains(other)) return false;
  if (i == 1 && is_one_of(node.op, {"Sub", "Div"})) return true;
  return !data_.contains(node.inputs[i]) && !standardised_.contains(other);
}

/// Rotary embeddings multiply positions by stored frequencies, and take sines of that.
bool Roles::is_frequency(const Node& node, std::size_t i) const {
  return is_binary(node, {"MatMul", "Mul", "Einsum"}) && of(node.outputs[0]) == role::angle &&
         computed_.contains(node.inputs[1 - i]) && !signals_.contains(node.inputs[1 - i]);
}

unsigned Roles::onward(const Node& node) const {
  unsigned all = 0;
  for (const std::string& output : node.outputs) all |= of(output);
  return all;
}

unsigned Roles::details(const Node& node, std::size_t i) const {
  if (node.op == "Gather" && i == 0) return role::table;
  if (node.op == "Where" && node.inputs.size() == 3 && i > 0 && is_number(node.inputs[3 - i])) {
    return role::beside_number;
  }
  if (node.op == "Conv" && i > 0 && diagonals_.contains(node.inputs[1]))
    return role::colour_scaling;
  if (node.inputs.size() != 2) return 0;
  const std::string& other = node.inputs[1 - i];
  if (is_arithmetic(node) && biased_.contains(other) && before_output_.contains(node.outputs[0])) {
    return role::output_scaling;
  }
  if (node.op == "Add" && products_.contains(other)) return role::after_product;
  if (node.op == "Add" && scaled_norms_.contains(other)) return role::after_norm;
  if ((node.op == "Mul" || is_product(node)) && probabilities_.contains(other)) {
    return role::after_softmax;
  }
  return node.op == "Mul" && norms_.contains(other) ? unsigned{role::after_norm} : 0;
}

unsigned Roles::role_at(const Node& node, std::size_t i) const {
  if (has_no_gradient(node, i)) return 0;
  if ((i > 0 && is_one_of(node.op, {"Clip", "Pow"})) || is_frequency(node, i)) return role::setting;
  const unsigned next = onward(node);
  if (node.op == "Concat" && any_among(node.inputs, data_)) {
    // What is joined to data is not the weight of the layer that reads both.
    const bool keeps_role = (next & (role::layer | role::operand | role::input_scaling)) == 0;
    return keeps_role ? next : unsigned{role::operand};
  }
  if (node.op == "Expand" && (next & role::layer) != 0) return next | role::repeated;
  if (rearranges(node)) return next;
  // As the variance does in `x / sqrt(variance + eps)`.
  if (next == role::input_scaling && !any_among(node.inputs, data_)) return next;
  // Without a layer after it, a scale is the model itself, and does not prepare anything.
  if (i < 2 && scales_input(node, i) &&
      ((i == 1 && is_one_of(node.op, {"Sub", "Div"})) || before_layer_.contains(node.outputs[0]))) {
    return role::input_scaling;
  }
  if (is_first_state(node, i)) return role::first_state;
  if (is_one_of(node.op, {"Sin", "Cos"})) return role::angle;
  if (node.op == "BatchNormalization" && i > 2) return role::statistic;
  const bool is_weight = (is_layer(node) && i > 0) || (node.op == "MultiHeadAttention" && i == 3);
  if (node.op == "MatMul" && i == 1) return role::layer | role::right_factor | details(node, i);
  return (is_weight ? role::layer : role::operand) | details(node, i);
}

}  // namespace oarlock::onnx

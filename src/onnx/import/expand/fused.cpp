// The fused ops that ONNX Runtime's optimisers write, taken apart again.

#include "onnx/import/expansion.h"

namespace oarlock::onnx {
namespace {

using Reals = std::vector<double>;

Attributes with_axis(std::int64_t axis) { return {{"axis", axis}}; }

std::string plus_optional(Expansion& fused, const std::string& x, std::size_t input) {
  return fused.has(input) ? fused.add("Add", {x, fused.input(input)}) : x;
}

void expand_gelu(Expansion& fused) {
  const std::string approximate = fused.op.node.op == "FastGelu" ? "tanh" : "none";
  fused.give(0, "Gelu", {plus_optional(fused, fused.input(0), 1)}, {{"approximate", approximate}});
}

void expand_quick_gelu(Expansion& fused) {
  fused.give(0, "Swish", {fused.input(0)}, {{"alpha", fused.op.real("alpha", 1.702)}});
}

std::string activation_of(const Op& op) {
  return op.choice("activation",
                   {"Identity", "Clip", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu",
                    "Selu", "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
}

void expand_conv(Expansion& fused) {
  const std::string activation = activation_of(fused.op);
  Names names;
  if (activation == "Clip") names = {"min", "max"};
  if (activation == "HardSigmoid") names = {"alpha", "beta"};
  if (activation == "LeakyRelu") names = {"alpha"};
  // ONNX Runtime writes HardSwish with the slope and the offset that it always has.
  const auto values = fused.op.get<Reals>("activation_params", Reals());
  const bool implied = activation == "HardSwish" && values == Reals{1.0F / 6, 0.5};
  if (values.size() != names.size() && !implied) {
    fail("its {} needs {} activation_params, not {}", activation, names.size(), values.size());
  }
  Attributes parameters;
  for (std::size_t i = 0; i < names.size(); ++i) parameters[names[i]] = values[i];
  Names inputs = {fused.input(0), fused.input(1)};
  if (fused.has(2)) inputs.push_back(fused.input(2));
  const std::string y = fused.add(
      "Conv", inputs,
      fused.attributes({"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"}));
  fused.give(0, activation, {plus_optional(fused, y, 3)}, parameters);
}

void expand_gemm(Expansion& fused) {
  Attributes parameters;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (fused.op.has("activation_" + name))
      parameters[name] = fused.op.real("activation_" + name, 0);
  }
  const std::string y = fused.add("Gemm", fused.op.node.inputs,
                                  fused.attributes({"alpha", "beta", "transA", "transB"}));
  fused.give(0, activation_of(fused.op), {y}, parameters);
}

void expand_matmul(Expansion& fused) {
  // The ranks are not known yet, and unlike Transpose, Einsum does not need them.
  const auto operand = [&](std::size_t i, const std::string& letter) {
    std::string x = fused.input(i);
    const auto reorder = [&](const std::string& equation) {
      x = fused.add("Einsum", {x}, {{"equation", equation}});
    };
    if (fused.op.flag("transBatch" + letter)) reorder("i...j->...ij");
    if (fused.op.flag("trans" + letter)) reorder("...ij->...ji");
    return x;
  };
  const Names operands = {operand(0, "A"), operand(1, "B")};
  const double alpha = fused.op.real("alpha", 1);
  if (alpha == 1) {
    fused.give(0, "MatMul", operands);
  } else {
    fused.give(0, "Mul", {fused.add("MatMul", operands), fused.constant(Tensor::full({}, alpha))});
  }
}

/// Gives the output 0, and the mean and the inverse deviation if the node has them next.
void give_norm(Expansion& fused, const std::string& type, Names inputs, bool with_statistics) {
  if (inputs.back().empty()) inputs.pop_back();
  fused.give(0, type, inputs, {{"epsilon", fused.op.real("epsilon", 1e-12)}});
  for (std::size_t i = 1; with_statistics && i < 3; ++i) {
    fused.graph.nodes.back().outputs.push_back(fused.op.wants(i) ? fused.output(i) : "");
  }
}

void expand_skip_norm(Expansion& fused) {
  const bool centred = fused.op.node.op == "SkipLayerNormalization";
  const std::string biased = plus_optional(fused, fused.input(0), centred ? 4 : 3);
  const std::string total = fused.give(3, "Add", {biased, fused.input(1)});
  give_norm(fused, centred ? "LayerNormalization" : "RMSNormalization",
            {total, fused.input(2), centred ? fused.optional(3) : ""}, centred);
}

void expand_simplified_norm(Expansion& fused) {
  fused.give(0, "RMSNormalization", {fused.input(0), fused.input(1)},
             fused.attributes({"axis", "epsilon", "stash_type"}));
}

void expand_embedding(Expansion& fused) {
  const std::string ids = fused.input(0);
  std::string positions = fused.optional(8);
  if (positions.empty()) {
    const std::string length = fused.add("Gather", {fused.add("Shape", {ids}), fused.integer(1)});
    positions = fused.add("Range", {fused.integer(0), length, fused.integer(1)});
  }
  std::string words = fused.add("Gather", {fused.input(2), ids});
  if (fused.has(1) || fused.has(4)) {
    words = fused.add("Add", {words, fused.add("Gather", {fused.input(4), fused.input(1)})});
  }
  const std::string total =
      fused.give(2, "Add", {words, fused.add("Gather", {fused.input(3), positions})});
  give_norm(fused, "LayerNormalization", {total, fused.input(5), fused.optional(6)}, false);
  if (!fused.op.wants(1)) return;
  // The mask's index is the length of each sequence, and zero without a mask.
  const std::int64_t kind = fused.op.integer("mask_index_type", 1);
  if (kind != 0 && kind != 1) fail("the mask_index_type {} is not supported", kind);
  const std::string mask = fused.has(7) ? fused.input(7) : fused.add("Sub", {ids, ids});
  fused.give(1, "ReduceSum", {mask}, {{"axes", Ints{1}}, {"keepdims", std::int64_t{0}}});
}

/// Attention is the three projections as one product, and then MultiHeadAttention.
void expand_attention(Expansion& fused) {
  const Op& op = fused.op;
  for (const char* name : {"do_rotary", "past_present_share_buffer"}) {
    if (op.flag(name)) fail("{} is not supported", name);
  }
  if (fused.has(6)) fail("past_sequence_length is not supported");
  const std::string projected =
      plus_optional(fused, fused.add("MatMul", {fused.input(0), fused.input(1)}), 2);
  Attributes split = with_axis(2);
  if (op.has("qkv_hidden_sizes")) split["split"] = op.get<Ints>("qkv_hidden_sizes");
  Names inputs = {fused.new_name("query"), fused.new_name("key"), fused.new_name("value")};
  fused.graph.nodes.push_back({"Split", {projected}, inputs, split, op.node.name});
  inputs.insert(inputs.end(), {"", fused.optional(3), fused.optional(5)});
  for (std::int64_t i = 0; fused.has(4) && i < 2; ++i) {
    inputs.push_back(fused.add("Gather", {fused.input(4), fused.integer(i)}));
  }
  const Names outputs = {fused.output(0), fused.new_name("keys"), fused.new_name("values")};
  fused.graph.nodes.push_back(
      {"MultiHeadAttention", inputs, outputs,
       fused.attributes({"mask_filter_value", "num_heads", "scale", "unidirectional"}),
       op.node.name, "com.microsoft"});
  if (!op.wants(1)) return;
  const Attributes in_front = {{"axes", Ints{0}}};
  fused.give(1, "Concat",
             {fused.add("Unsqueeze", {outputs[1]}, in_front),
              fused.add("Unsqueeze", {outputs[2]}, in_front)},
             with_axis(0));
}

}  // namespace

Rules fused_rules() {
  return {
      {.op = "com.microsoft.Attention",
       .attributes = "do_rotary mask_filter_value num_heads past_present_share_buffer "
                     "qkv_hidden_sizes rotary_embedding_dim scale unidirectional",
       .limits = "No rotary positions, and no shared buffer for past keys",
       .expand = expand_attention},
      {.op = "com.microsoft.BiasGelu", .expand = expand_gelu},
      {.op = "com.microsoft.EmbedLayerNormalization",
       .attributes = "epsilon mask_index_type",
       .expand = expand_embedding},
      {.op = "com.microsoft.FastGelu", .expand = expand_gelu},
      {.op = "com.microsoft.FusedConv",
       .attributes =
           "activation activation_params auto_pad dilations group kernel_shape pads strides",
       .expand = expand_conv},
      {.op = "com.microsoft.FusedGemm",
       .attributes = "activation activation_alpha activation_beta activation_gamma alpha beta "
                     "transA transB",
       .expand = expand_gemm},
      {.op = "com.microsoft.FusedMatMul",
       .attributes = "alpha transA transB transBatchA transBatchB",
       .expand = expand_matmul},
      {.op = "com.microsoft.Gelu", .expand = expand_gelu},
      {.op = "com.microsoft.QuickGelu", .attributes = "alpha", .expand = expand_quick_gelu},
      {.op = "com.microsoft.SkipLayerNormalization",
       .attributes = "epsilon",
       .expand = expand_skip_norm},
      {.op = "com.microsoft.SkipSimplifiedLayerNormalization",
       .attributes = "epsilon",
       .expand = expand_skip_norm},
      {.op = "com.microsoft.TransposeMatMul",
       .attributes = "alpha transA transB",
       .expand = expand_matmul},
      // ONNX Runtime puts this one in ONNX's own domain.
      {.op = "SimplifiedLayerNormalization",
       .attributes = "axis epsilon stash_type",
       .expand = expand_simplified_norm},
  };
}

}  // namespace oarlock::onnx

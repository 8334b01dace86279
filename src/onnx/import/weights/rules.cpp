// ONNX does not say which values are weights. These rules decide, and the first that applies wins.
// To train a constant does harm, while to freeze a weight only costs a little, so one sign of being
// fixed is enough to freeze a value that its exporter does not vouch for. Only an array without any
// such sign trains by default, since that is what nearly all parameters look like.

#include "onnx/import/weights/rules.h"

#include <array>
#include <optional>

#include "onnx/import/weights/conventions.h"
#include "onnx/import/weights/numbers.h"
#include "onnx/import/weights/roles.h"

namespace oarlock::onnx {
namespace {

using Kind = Verdict::Kind;
using Answer = std::optional<Ruling>;
using Test = Answer (*)(const Candidate&);

Ruling weight(const char* reason) { return {Kind::weight, reason}; }
Ruling buffer(const char* reason) { return {Kind::buffer, reason}; }
Ruling constant(const char* reason) { return {Kind::constant, reason}; }

Ruling doubtful(Ruling ruling, bool doubt = true) {
  ruling.doubtful = doubt;
  return ruling;
}

bool has(const Candidate& c, unsigned roles) { return (c.roles & roles) != 0; }
bool is_array(const Candidate& c) { return c.value.size() > 1; }

bool ends_like_parameter(const Candidate& c) {
  return c.name.ends_with("bias") || c.name.ends_with("weight");
}

Naming naming(const Candidate& c) { return naming_of(c.name, c.exporter); }

// What holds whatever the exporter meant.

Answer out_of_reach(const Candidate& c) {
  if (c.decides_shape) return constant("it decides a shape");
  if (c.value.size() == 0 || c.roles == 0) return constant("no gradient reaches it");
  return {};
}

Answer statistic(const Candidate& c) {
  if (!has(c, role::statistic) || c.evidence.note == Note::weight) return {};
  return Ruling{Kind::statistic, "it is a batch norm's mean or variance"};
}

// First, what the exporter says.

Answer oarlock_marks(const Candidate& c) {
  if (c.evidence.note == Note::weight) return weight("the file lists it as a weight");
  if (c.evidence.note == Note::state) return buffer("the file lists it as state");
  return {};
}

Answer noted_constant(const Candidate& c) {
  if (c.evidence.note == Note::buffer)
    return constant("PyTorch notes it as a buffer, or as folded from no parameter");
  if (c.evidence.note == Note::no_parameter) return constant("it comes from no parameter");
  return {};
}

/// No exporter says which parameters were frozen, but training leaves no numbers like these.
Answer formula(const Candidate& c) {
  if (has(c, role::after_softmax) && is_evenly_spaced(c.value)) {
    return doubtful(buffer("it holds the evenly spaced bins that a softmax is averaged over"));
  }
  if (has(c, role::colour_scaling)) {
    return doubtful(buffer("its convolution only scales and shifts each colour"));
  }
  if (has(c, role::layer)) return {};
  if (hides_scores(c.value)) return constant("it hides scores from a softmax");
  if (is_sinusoidal(c.value)) return constant("it holds sinusoidal positions");
  return {};
}

Answer noted_parameter(const Candidate& c) {
  if (c.evidence.note != Note::parameter) return {};
  return weight("PyTorch notes it as a parameter, or as folded from one");
}

/// To train such a value freely is not to train the parameters: a sigmoid could leave (0, 1).
Answer noted_expression(const Candidate& c) {
  if (c.evidence.note != Note::expression && c.evidence.note != Note::second_form) return {};
  const char* reason = "the exporter computed it from parameters, which optimize=False would keep";
  const bool stands_alone = is_array(c) && c.evidence.note == Note::expression;
  return doubtful(stands_alone ? weight(reason) : constant(reason));
}

Answer named_parameter(const Candidate& c) {
  if (naming(c) == Naming::layer_part && is_array(c))
    return weight("it belongs to a layer that learns");
  if (naming(c) != Naming::parameter) return {};
  // GPT-2 calls its causal mask `attn.bias`.
  if (c.value.shape().size() > 1 && !has(c, role::layer) && is_mask(c.value)) return {};
  return weight("it is named as a parameter");
}

Answer named_constant(const Candidate& c) {
  const Naming said = naming(c);
  if (said == Naming::preprocessing) {
    // skl2onnx names some intercepts as it names the shift of a scaler.
    if (c.exporter == Exporter::sklearn && has(c, role::after_product)) return {};
    return constant("it belongs to a preprocessing step");
  }
  if (said == Naming::buffer) {
    const bool would_train = is_array(c) && has(c, role::layer | role::operand) &&
                             !has(c, role::input_scaling) && !is_mask(c.value);
    return doubtful(constant("it is named as buffers usually are"), would_train);
  }
  if (said != Naming::literal) return {};
  // A converter that has lost the names of its variables stores the weights as literals too.
  const bool names_are_lost = c.evidence.lifted || c.exporter == Exporter::tensorflow;
  if (names_are_lost && !is_uniform(c.value) && has(c, role::layer | role::table)) return {};
  if (c.evidence.lifted && c.exporter == Exporter::torch_script) return {};
  return constant("it is a literal in the model's code");
}

/// PyTorch's older exporter writes the numbers in the code as Constant nodes, so one that has a
/// name is a parameter or a buffer.
Answer named_number(const Candidate& c) {
  if (is_array(c) || naming(c) != Naming::member) return {};
  if (has(c, role::input_scaling) || !has(c, role::operand)) return {};
  return doubtful(weight("it is a number that its module holds, which is most often learnt"));
}

constexpr std::array<Test, 8> kExporterRules = {oarlock_marks,   noted_constant,   formula,
                                                noted_parameter, noted_expression, named_parameter,
                                                named_constant,  named_number};

// Then, its role in the graph.

Answer input_scaling(const Candidate& c) {
  if (!has(c, role::input_scaling) || has(c, role::layer)) return {};
  const char* reason = "it shifts or scales an input";
  if (is_array(c) ? !is_mask(c.value) : ends_like_parameter(c)) return doubtful(buffer(reason));
  return doubtful(constant(reason), naming(c) == Naming::member);
}

Answer output_scaling(const Candidate& c) {
  if (c.roles != (role::operand | role::output_scaling) || !is_array(c)) return {};
  if (is_mask(c.value) || is_uniform(c.value)) return {};
  return doubtful(buffer("it shifts or scales an output, after the last layer's bias"));
}

Answer setting(const Candidate& c) {
  if (c.roles != role::setting) return {};
  return doubtful(constant("it is an exponent, a bound or a frequency"),
                  naming(c) == Naming::member);
}

Answer first_state(const Candidate& c) {
  if ((c.roles & ~role::setting) != role::first_state) return {};
  if (is_uniform(c.value)) return constant("it is a first state of one number throughout");
  return weight("it is a learnt first state");
}

/// Exporters give a norm without a scale and a bias ones and zeros in their place.
Answer made_up(const Candidate& c) {
  if (!has(c, role::layer)) return {};
  if (has(c, role::repeated) && !is_array(c)) return buffer("it is one number, repeated");
  const bool is_neutral = is_filled_with(c.value, 0) || is_filled_with(c.value, 1);
  if (!c.name.starts_with("val_") || c.value.shape().size() != 1 || !is_neutral) return {};
  return constant("the exporter made it up for a layer without a scale or a bias");
}

Answer layer(const Candidate& c) {
  if (!has(c, role::layer)) return {};
  // An identity matrix is also a usual first value.
  if (c.value.shape().size() == 2 && is_mask(c.value) && !is_transpose_of(c.value, c.value)) {
    return doubtful(buffer("it is a matrix of zeros and ones, which selects or sums"));
  }
  return weight("it is a layer's weight or bias");
}

// Last, its numbers.

Answer mask(const Candidate& c) {
  const bool fills_mask = has(c, role::beside_number) && is_uniform(c.value);
  if (fills_mask || is_mask(c.value)) return constant("it is a mask");
  return {};
}

/// PyTorch's newer exporter names a folded `torch.zeros_like(x)` and its kin after the function.
Answer filler(const Candidate& c) {
  const bool is_named_so =
      is_one_of(unnumbered(c.name), {"zeros", "ones", "full", "zeros_like", "ones_like",
                                     "full_like", "new_zeros", "new_ones", "new_full"});
  if (is_named_so && is_uniform(c.value)) return constant("it is filled with one number");
  return {};
}

Answer grid(const Candidate& c) {
  if (!is_grid(c.value) || has(c, role::after_product | role::after_norm | role::table)) return {};
  return doubtful(buffer("it holds only round numbers, as anchors and strides do"));
}

Answer number(const Candidate& c) {
  if (is_array(c)) return {};
  const bool is_bias = has(c, role::after_product) && !c.value.shape().empty();
  if (is_bias || ends_like_parameter(c)) {
    return weight("it is the weight or the bias of a single feature");
  }
  // The older exporter folds into an initializer only what comes from a parameter or a buffer.
  return doubtful(constant("it is a single number"), c.exporter == Exporter::torch_script &&
                                                         c.name.starts_with("onnx::") &&
                                                         has(c, role::operand));
}

Answer array(const Candidate& c) {
  if (has(c, role::after_product)) return weight("it is added to a product, as a bias is");
  if (has(c, role::after_norm)) return weight("it scales or shifts the result of a norm");
  if (has(c, role::table)) return weight("it is a table whose rows are looked up");
  if (c.name.starts_with("onnx::") && c.value.shape().size() > 3) {
    return doubtful(
        buffer("it was folded to an image's axes, as frozen batch norms and anchors are"));
  }
  return doubtful(weight("it is an array that shows no sign of being fixed"));
}

constexpr std::array<Test, 12> kGraphRules = {formula,     input_scaling, output_scaling, setting,
                                              first_state, made_up,       layer,          mask,
                                              filler,      grid,          number,         array};

Answer first_answer(const auto& rules, const Candidate& c) {
  for (const Test rule : rules) {
    if (Answer answer = rule(c)) return answer;
  }
  return {};
}

}  // namespace

Ruling judge(const Candidate& c) {
  if (Answer settled = first_answer(std::array<Test, 2>{out_of_reach, statistic}, c))
    return *settled;
  Ruling by_graph = *first_answer(kGraphRules, c);
  Answer said = first_answer(kExporterRules, c);
  if (!said) {
    // The file cannot tell this from a buffer, and its name is no help.
    const bool may_be_buffer = by_graph.kind == Kind::weight && naming(c) == Naming::member;
    return doubtful(by_graph, by_graph.doubtful || may_be_buffer);
  }
  said->overrules_graph = said->kind == Kind::weight && by_graph.kind != Kind::weight;
  // What could pass for a weight is saved with the weights, so that a checkpoint in which it was
  // trained loads too. A noted buffer cannot, unless the exporter may have merged a weight into it.
  const bool is_noted = c.evidence.note == Note::buffer || c.evidence.note == Note::no_parameter;
  const bool may_be_merged =
      is_uniform(c.value) && (c.evidence.note == Note::no_parameter || c.value.shape().size() == 1);
  if (said->kind == Kind::constant && by_graph.kind != Kind::constant &&
      (!is_noted || may_be_merged)) {
    said->kind = Kind::buffer;
  }
  return *said;
}

}  // namespace oarlock::onnx

#include "onnx/import/op.h"

#include <algorithm>
#include <map>

#include "ir/builder.h"
#include "oarlock/onnx/load.h"
#include "ops/source.h"

namespace oarlock::onnx {
namespace {

const std::map<std::string_view, Rule>& all_rules() {
  static const auto rules = [] {
    std::map<std::string_view, Rule> table;
    for (const Rules& family :
         {elementwise_rules(), shaping_rules(), indexing_rules(), reduction_rules(), window_rules(),
          resample_rules(), layer_rules(), recurrent_rules(), attention_rules(), signal_rules(),
          control_flow_rules(), feature_rules(), linear_model_rules(), fused_rules()}) {
      for (const Rule& rule : family) table.emplace(rule.op, rule);
    }
    return table;
  }();
  return rules;
}

[[noreturn]] void refuse_free_size(const Dim& size, std::string_view what) {
  throw FreeSizeError(
      fmt::format("{} must be a fixed number, but is {}; give the network's inputs fixed sizes, as "
                  "--max-length N does for the length of sequences",
                  what, to_string(size)));
}

}  // namespace

std::string full_op_name(const Node& node) {
  return node.domain.empty() ? node.op : node.domain + "." + node.op;
}

const Rule* rule_for(const Node& node) {
  const auto rule = all_rules().find(full_op_name(node));
  return rule == all_rules().end() ? nullptr : &rule->second;
}

std::vector<std::string> unknown_attributes(const Node& node, const Rule& rule) {
  // Before opset 6 many ops have `consumed_inputs`, which only says what may be done in place.
  const std::string known = fmt::format(" consumed_inputs {} ", rule.attributes);
  std::vector<std::string> unknown;
  for (const auto& [name, value] : node.attributes) {
    if (known.find(" " + name + " ") == std::string::npos) unknown.push_back(name);
  }
  return unknown;
}

std::map<std::string, std::string> supported_ops() {
  std::map<std::string, std::string> ops;
  for (const auto& [name, rule] : all_rules()) ops.emplace(name, rule.limits);
  return ops;
}

std::int64_t fixed(const Dim& size, std::string_view what) {
  if (!size.is_known()) refuse_free_size(size, what);
  return size.value();
}

bool Value::defined() const {
  return known || stored.defined() || parameter.defined() || variable.defined();
}

Shape Value::shape() const {
  if (known) return ir::to_shape(known->shape);
  if (stored.defined()) return ir::to_shape(stored.shape());
  return parameter.defined() ? ir::to_shape(parameter.shape()) : variable.shape();
}

DType Value::dtype() const {
  if (known) return known->dtype;
  if (stored.defined()) return stored.dtype();
  return parameter.defined() ? parameter.dtype() : variable.dtype();
}

Variable Value::read() const {
  if (known) return known->variable();
  if (stored.defined()) return ir::emit(ops::kConstant, {}, {{"value", stored}});
  return parameter.defined() ? parameter.variable() : variable;
}

bool Op::wants(std::size_t output) const {
  return output < node.outputs.size() && !node.outputs[output].empty();
}

const Value& Op::value(std::size_t i) const {
  if (!has(i)) fail("it lacks its input {}", i + 1);
  return *inputs_[i];
}

Variables Op::inputs() const {
  Variables all = {input(0)};
  for (std::size_t i = 1; i < count(); ++i) all.push_back(input(i));
  return all;
}

std::int64_t Op::axis(std::int64_t given) const {
  const std::int64_t axes = rank(0);
  if (given < -axes || given >= axes) fail("there is no axis {} in {}", given, to_string(shape(0)));
  return given < 0 ? given + axes : given;
}

const std::vector<Number>& Op::elements(std::size_t i) const {
  const std::optional<Known>& known = value(i).known;
  if (!known) {
    fail("its input '{}' must follow from constants and shapes alone, but depends on data",
         node.inputs[i]);
  }
  return known->elements;
}

Shape Op::sizes(std::size_t i) const {
  if (is_floating(value(i).dtype())) fail("its input '{}' must hold integers", node.inputs[i]);
  Shape result;
  for (const Number& element : elements(i)) result.push_back(element.top);
  return result;
}

Dim Op::size(std::size_t i) const {
  const Shape all = sizes(i);
  if (all.size() != 1) fail("its input '{}' must hold one number", node.inputs[i]);
  return all.front();
}

std::vector<double> Op::numbers(std::size_t i) const {
  std::vector<double> result;
  for (const Number& element : elements(i)) {
    const std::optional<double> number = element.value();
    if (!number) refuse_free_size(element.top, fmt::format("its input '{}'", node.inputs[i]));
    result.push_back(*number);
  }
  return result;
}

double Op::number(std::size_t i) const {
  const std::vector<double> all = numbers(i);
  if (all.size() != 1) fail("its input '{}' must hold one number", node.inputs[i]);
  return all.front();
}

std::optional<double> Op::number_if_known(std::size_t i) const {
  const std::optional<Known>& known = value(i).known;
  return known && known->elements.size() == 1 ? known->elements.front().value() : std::nullopt;
}

std::int64_t Op::integer(const std::string& name, std::optional<std::int64_t> fallback) const {
  return get(name, fallback);
}

bool Op::flag(const std::string& name, bool fallback) const {
  return integer(name, fallback ? 1 : 0) != 0;
}

double Op::real(const std::string& name, double fallback) const {
  return get<double>(name, fallback);
}

std::string Op::choice(const std::string& name, std::initializer_list<const char*> choices) const {
  auto given = get<std::string>(name, *choices.begin());
  if (std::ranges::count(choices, given) == 0) fail("the {} '{}' is not supported", name, given);
  return given;
}

Shape Op::sizes(const std::string& name, std::size_t i) const {
  return has(i) ? sizes(i) : ir::to_shape(get<Ints>(name, Ints{}));
}

Ints Op::ints(const std::string& name, std::size_t i) const {
  Ints result;
  for (const Dim& entry : sizes(name, i)) result.push_back(fixed(entry, "each of its " + name));
  return result;
}

}  // namespace oarlock::onnx

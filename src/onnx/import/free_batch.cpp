// The second step of freeing a batch size: maps the program for one sample over a batch. That needs
// no guess at which of the file's ones stand for the batch, so it cannot mix samples.
//
// A value that is [S0, S1, ...] for one sample is [batch * S0, S1, ...] here. Where S0 is 1, as it
// mostly is, that gives the program which an exporter would have written for a free batch.

#include "onnx/import/free_batch.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "ir/builder.h"
#include "oarlock/ops.h"
#include "onnx/import/replay.h"
#include "ops/indexing.h"
#include "ops/movement.h"

namespace oarlock::onnx {
namespace {

template <class List>
List after(const typename List::value_type& first, List list) {
  list.insert(list.begin(), first);
  return list;
}

Ints one_higher(Ints axes) {
  for (std::int64_t& axis : axes) ++axis;
  return axes;
}

class BatchMapper {
 public:
  struct Copy {
    Variable variable;
    bool batched = false;
  };

  BatchMapper(const ir::Graph& graph, Dim batch) : graph_(graph), batch_(std::move(batch)) {}

  Copy& operator[](ir::ValueId id) { return copies_[id]; }

  void copy(const ir::Node& node) {
    const auto is_batched = [&](ir::ValueId id) { return copies_[id].batched; };
    const ir::AxisRule rule = ir::axis_rule(graph_, node);
    if (std::ranges::none_of(node.inputs, is_batched)) {
      const Variables results = replay(node, operands(node), node.attrs);
      for (std::size_t i = 0; i < results.size(); ++i) copies_[node.outputs[i]] = {results[i]};
    } else if (node.outputs.empty()) {
      refuse(node);
    } else if (rule.reshapes) {
      keep(node.output(), operands(node).front());
    } else if (rule.batch_axis || works_along_first_axis(node, rule)) {
      copy_along(node, rule, rule.batch_axis.value_or(0));
    } else {
      copy_with_new_axis(node, rule);
    }
  }

  /// The value with its samples along `axis`, which then runs over [outer, samples, the rest].
  Variable with_batch_in(ir::ValueId id, std::int64_t axis, const Dim& outer = 1) {
    if (axis == 0 && outer == 1 && copies_[id].batched) return copies_[id].variable;
    Shape parts = shape(id);
    parts[axis] = parts[axis] / outer;
    parts.insert(parts.begin() + axis, outer);
    Shape joined = shape(id);
    joined[axis] = joined[axis] * batch_;
    const Variable apart = ops::reshape_to(with_new_axis(id), after(batch_, parts));
    return ops::reshape_to(move_axis(apart, 0, axis + 1), joined);
  }

 private:
  const Shape& shape(ir::ValueId id) const { return graph_.type(id).shape; }

  Variables operands(const ir::Node& node) {
    Variables inputs;
    for (const ir::ValueId id : node.inputs) inputs.push_back(copies_[id].variable);
    return inputs;
  }

  /// Records the copy of a value. `variable` has the samples one after another, in any shape.
  void keep(ir::ValueId id, const Variable& variable) {
    Shape joined = shape(id).empty() ? Shape{1} : shape(id);
    joined[0] = joined[0] * batch_;
    copies_[id] = {ops::reshape_to(variable, joined), true};
  }

  Variable with_new_axis(ir::ValueId id) {
    const Copy& value = copies_[id];
    return (value.batched ? ops::reshape_to : ops::expand_to)(value.variable,
                                                              after(batch_, shape(id)));
  }

  static bool broadcasts(const ir::AxisRule& rule, std::size_t operand) {
    return std::ranges::count(rule.broadcasting, static_cast<std::int64_t>(operand)) > 0;
  }

  /// Whether the op can take the batch in the first axis, where the copies have it already.
  bool works_along_first_axis(const ir::Node& node, const ir::AxisRule& rule) {
    const ir::Factor* factor = rule.of_result(0, 0);
    if (!keeps_samples_apart(factor)) return false;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const ir::ValueId id = node.inputs[i];
      const auto axis = factor->operands[i].axis;
      if (copies_[id].batched) {
        if (axis != 0 || shape(id)[0] != shape(node.output())[0]) return false;
      } else if (axis && shape(id)[*axis] != 1) {
        return false;
      }
    }
    return true;
  }

  /// Joins the batch to an axis of the result along which the op keeps the positions apart.
  void copy_along(const ir::Node& node, const ir::AxisRule& rule, std::int64_t result_axis) {
    const ir::Factor* factor = rule.of_result(0, result_axis);
    if (!keeps_samples_apart(factor)) refuse(node);
    const Dim size = shape(node.output())[result_axis];
    Variables inputs = operands(node);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const ir::ValueId id = node.inputs[i];
      const auto axis = factor->operands[i].axis;
      if (copies_[id].batched && (!axis || shape(id)[*axis] != size)) refuse(node);
      if (!axis || (!copies_[id].batched && broadcasts(rule, i) && shape(id)[*axis] == 1)) continue;
      inputs[i] = with_batch_in(id, *axis);
    }
    ir::Attrs attrs = node.attrs;
    if (attrs.has("shape")) {
      Shape sizes = attrs.dims("shape");
      sizes[result_axis] = size * batch_;
      attrs.set({"shape", sizes});
    }
    const Variables results = replay(node, inputs, attrs);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const ir::ValueId id = node.outputs[i];
      const auto axis = factor->results[i].axis;
      copies_[id] = {results[i], axis.has_value()};
      if (axis.value_or(0) == 0) continue;
      Shape apart = shape(id);
      apart.insert(apart.begin() + *axis, batch_);
      keep(id, move_axis(ops::reshape_to(results[i], apart), *axis, 0));
    }
  }

  /// No axis of a gather runs along both operands, so it takes another form for each that has
  /// samples.
  Variable gathered(const ir::Node& node) {
    const std::int64_t axis = node.attrs.integer("axis");
    const Copy x = copies_[node.inputs[0]];
    const Copy indices = copies_[node.inputs[1]];
    if (!indices.batched) return gather(with_new_axis(node.inputs[0]), indices.variable, axis + 1);
    if (!x.batched)
      return move_axis(gather(x.variable, with_new_axis(node.inputs[1]), axis), axis, 0);
    Shape spread(shape(node.inputs[0]).size(), 1);
    spread[axis] = element_count(shape(node.inputs[1]));
    const Variable places = ops::reshape_to(indices.variable, after(batch_, spread));
    return take_along_axis(with_new_axis(node.inputs[0]), places, axis + 1);
  }

  /// The attributes of the same op with one more axis in front.
  ir::Attrs shifted(ir::Attrs attrs) const {
    if (attrs.has("axis")) attrs.set({"axis", attrs.integer("axis") + 1});
    if (attrs.has("axes")) attrs.set({"axes", one_higher(attrs.ints("axes"))});
    if (attrs.has("permutation")) {
      attrs.set({"permutation", after(0, one_higher(attrs.ints("permutation")))});
    }
    if (attrs.has("starts")) attrs.set({"starts", after(0, attrs.dims("starts"))});
    if (attrs.has("steps")) attrs.set({"steps", after(1, attrs.ints("steps"))});
    if (attrs.has("shape")) attrs.set({"shape", after(batch_, attrs.dims("shape"))});
    return attrs;
  }

  /// The op's factor for a new first axis, which tells the operands that can have one too.
  ir::Factor factor_of_new_axis(const ir::Node& node, const ir::AxisRule& rule) const {
    const ir::Attrs attrs = shifted(node.attrs);
    ir::Signature mapped{graph_.types(node.inputs), graph_.types(node.outputs), attrs};
    for (std::size_t i = 0; i < mapped.in.size(); ++i) {
      Shape& sizes = mapped.in[i].shape;
      while (broadcasts(rule, i) && sizes.size() < shape(node.output()).size())
        sizes = after(1, sizes);
      sizes = after(batch_, sizes);
    }
    for (ir::Type& type : mapped.out) type.shape = after(batch_, type.shape);
    const ir::AxisRule mapped_rule = ir::axis_rule(*node.op, mapped);
    const ir::Factor* factor = mapped_rule.of_result(0, 0);
    if (!keeps_samples_apart(factor)) refuse(node);
    return *factor;
  }

  /// Gives the batch an axis of its own, in front. This suits an op that takes any number of axes.
  void copy_with_new_axis(const ir::Node& node, const ir::AxisRule& rule) {
    if (node.is(ops::kGather)) return keep(node.output(), gathered(node));
    const ir::Factor factor = factor_of_new_axis(node, rule);
    Variables inputs = operands(node);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const ir::ValueId id = node.inputs[i];
      const bool is_shared = !factor.operands[i].axis;
      if (is_shared && copies_[id].batched) refuse(node);
      if (is_shared || (broadcasts(rule, i) && !copies_[id].batched)) continue;
      inputs[i] = with_new_axis(id);
      while (broadcasts(rule, i) && inputs[i].rank() <= std::ssize(shape(node.output()))) {
        inputs[i] = unsqueeze(inputs[i], {1});
      }
    }
    const Variables results = replay(node, inputs, shifted(node.attrs));
    for (std::size_t i = 0; i < results.size(); ++i) keep(node.outputs[i], results[i]);
  }

  [[noreturn]] static void refuse(const ir::Node& node) {
    fail("{} would need other weights or indices for each sample", describe(node.where));
  }

  const ir::Graph& graph_;
  Dim batch_;
  std::unordered_map<ir::ValueId, Copy> copies_;
};

Traced trace(std::int64_t fixed, const Variables& inputs, const std::vector<bool>& batched,
             const std::function<Variables(const Variables&)>& build) {
  Traced traced;
  const ir::BuildScope scope(ir::Access::graph(traced.program), Role::forward);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Shape shape = inputs[i].shape();
    if (batched[i]) shape[0] = fixed;
    traced.inputs.push_back(data(fmt::format("input_{}", i), shape, inputs[i].dtype()));
  }
  traced.outputs = build(traced.inputs);
  return traced;
}

ir::SubAxis first_axis_of_one(const Variable& output, const std::string& name) {
  const Shape shape = output.shape();
  const auto one = std::ranges::find(shape, Dim(1));
  if (one == shape.end())
    fail("the output '{}' is {}, with no axis for it", name, to_string(shape));
  return {one - shape.begin()};
}

}  // namespace

Variables with_free_batch(std::int64_t fixed, const Variables& inputs, std::vector<bool> batched,
                          const Names& output_names,
                          const std::function<Variables(const Variables&)>& build) {
  const Dim batch = inputs.front().dim(0);
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    // An input that keeps its first size serves all samples.
    batched[i] = batched[i] && inputs[i].rank() > 0 && inputs[i].dim(0) != fixed;
  }
  Traced one = trace(fixed, inputs, batched, build);
  std::vector<std::optional<ir::SubAxis>> places(one.outputs.size());
  if (fixed > 1) std::tie(one, places) = for_one_sample(one, fixed, batched);

  BatchMapper copies(one.graph(), batch);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Shape shape = inputs[i].shape();
    if (batched[i]) shape[0] = batch;
    copies[ir::Access::id(one.inputs[i])] = {ops::expand_to(inputs[i], shape), batched[i]};
  }
  for_each_needed(one, [&](const ir::Node& node) { copies.copy(node); });
  Variables outputs;
  for (std::size_t i = 0; i < one.outputs.size(); ++i) {
    const ir::ValueId id = ir::Access::id(one.outputs[i]);
    if (!copies[id].batched) {
      outputs.push_back(copies[id].variable);
      continue;
    }
    const ir::SubAxis place =
        places[i] ? *places[i] : first_axis_of_one(one.outputs[i], output_names[i]);
    outputs.push_back(copies.with_batch_in(id, place.axis, place.outer));
  }
  return outputs;
}

}  // namespace oarlock::onnx

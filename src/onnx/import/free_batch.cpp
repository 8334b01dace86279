// The second step of freeing a batch size: maps the program for one sample over a batch. That needs
// no guess at which of the file's ones stand for the batch, so it cannot mix samples.
//
// A value that is [S0, S1, ...] for one sample is [batch * S0, S1, ...] here. Where S0 is 1, as it
// mostly is, that gives the program which an exporter would have written for a free batch.

#include "onnx/import/free_batch.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/error.h"
#include "ir/builder.h"
#include "oarlock/ops.h"
#include "onnx/import/replay.h"
#include "ops/attention.h"
#include "ops/conv.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/pool.h"
#include "ops/recurrent.h"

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

class Mapping {
 public:
  struct Copy {
    Variable variable;
    bool batched = false;
  };

  Mapping(const ir::Graph& graph, Dim batch) : graph_(graph), batch_(std::move(batch)) {}

  Copy& operator[](ir::ValueId id) { return copies_[id]; }

  void copy(const ir::Node& node) {
    const auto is_batched = [&](ir::ValueId id) { return copies_[id].batched; };
    if (std::ranges::none_of(node.inputs, is_batched)) {
      const Variables results = replay(node, operands(node), node.attrs);
      for (std::size_t i = 0; i < results.size(); ++i) copies_[node.outputs[i]] = {results[i]};
    } else if (node.is(ops::kReshape)) {
      keep(node.output(), operands(node).front());
    } else if (node.is(ops::kLstm) || node.is(ops::kGru)) {
      copy_along(node, 1);
    } else if (has_fixed_axes(node) || works_along_first_axis(node)) {
      copy_along(node, 0);
    } else {
      copy_with_new_axis(node);
    }
  }

  /// With the batch as the outer part of `axis`, or `outer` positions into it.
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

  /// `variable` has the samples one after another, in any shape.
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

  static bool broadcasts(const ir::Node& node) {
    return node.op->has(ir::kElementwise) || node.is(ops::kMatmul) || node.is(ops::kBroadcast);
  }

  static bool has_fixed_axes(const ir::Node& node) {
    return std::ranges::count(std::array{&ops::kConv, &ops::kConvGradInput, &ops::kMaxPool,
                                         &ops::kAvgPool, &ops::kBatchNorm, &ops::kAttention},
                              node.op) > 0;
  }

  bool works_along_first_axis(const ir::Node& node) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const ir::ValueId id = node.inputs[i];
      const auto axis = source_axis(graph_, node, i, 0);
      if (copies_[id].batched) {
        if (axis != 0 || shape(id)[0] != shape(node.output())[0]) return false;
      } else if (axis && shape(id)[*axis] != 1) {
        return false;
      }
    }
    return true;
  }

  /// For an op that treats the positions along an axis of its result apart: more of them do no
  /// harm.
  void copy_along(const ir::Node& node, std::int64_t result_axis) {
    const Dim size = shape(node.output())[result_axis];
    Variables inputs = operands(node);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const ir::ValueId id = node.inputs[i];
      const auto axis = source_axis(graph_, node, i, result_axis);
      if (copies_[id].batched && (!axis || shape(id)[*axis] != size)) refuse(node);
      const bool stretches = broadcasts(node) || (node.is(ops::kAttention) && i > 2);
      if (!axis || (!copies_[id].batched && stretches && shape(id)[*axis] == 1)) continue;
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
      const auto axis = axis_in_result(graph_, node, i, result_axis);
      copies_[id] = {results[i], axis.has_value()};
      if (axis.value_or(0) == 0) continue;
      Shape apart = shape(id);
      apart.insert(apart.begin() + *axis, batch_);
      keep(id, move_axis(ops::reshape_to(results[i], apart), *axis, 0));
    }
  }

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

  /// For an op that takes any number of axes.
  void copy_with_new_axis(const ir::Node& node) {
    if (node.is(ops::kGather)) return keep(node.output(), gathered(node));
    if (node.outputs.empty()) refuse(node);
    Variables inputs = operands(node);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const ir::ValueId id = node.inputs[i];
      // The rest are the same for every sample: a norm's scale, a draw's step, a scatter's rows.
      const bool per_sample = i == 0 || broadcasts(node) ||
                              (node.attrs.has("axis") && !(node.is(ops::kScatterAdd) && i == 1));
      if (!per_sample && copies_[id].batched) refuse(node);
      if (!per_sample || (broadcasts(node) && !copies_[id].batched)) continue;
      inputs[i] = with_new_axis(id);
      while (broadcasts(node) && inputs[i].rank() <= std::ssize(shape(node.output()))) {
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

BatchPlace first_axis_of_one(const Variable& output, const std::string& name) {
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
  std::vector<std::optional<BatchPlace>> places(one.outputs.size());
  if (fixed > 1) std::tie(one, places) = for_one_sample(one, fixed, batched);

  Mapping copies(one.graph(), batch);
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
    const BatchPlace place =
        places[i] ? *places[i] : first_axis_of_one(one.outputs[i], output_names[i]);
    outputs.push_back(copies.with_batch_in(id, place.axis, place.outer));
  }
  return outputs;
}

}  // namespace oarlock::onnx

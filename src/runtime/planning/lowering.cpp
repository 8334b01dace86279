#include "runtime/planning/lowering.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/ints.h"
#include "base/memory.h"
#include "ir/text.h"
#include "ops/elementwise.h"
#include "ops/exchange.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/source.h"
#include "ops/stored_cast.h"
#include "runtime/planning/exchanges.h"
#include "runtime/planning/fixed_values.h"
#include "runtime/planning/views.h"

namespace oarlock::runtime {
namespace {

using ir::Node;
using ir::ValueId;
using Home = Buffer::Home;

class Lowering {
 public:
  Lowering(const Compilation& compilation, const Sizes& sizes, const Backend& backend,
           const KernelOptions& options)
      : compilation_(compilation),
        graph_(*compilation.graph),
        sizes_(sizes),
        backend_(backend),
        options_(options),
        views_(graph_.values.size()),
        used_(graph_.values.size()),
        fixed_(compilation.inference.get(), graph_, draft_, backend) {
    for (const Node& node : graph_.nodes) {
      for (const ValueId input : node.inputs) used_[input] = true;
      if (node.is(ops::kCheckIndices)) checks_[node.inputs.front()].push_back(&node);
    }
    for (std::size_t i = 0; i < compilation.slots.size(); ++i) {
      const ir::Slot& slot = *compilation.slots[i].slot;
      slots_.push_back(new_view(TensorDesc::row_major(slot.dtype, slot.shape), Home::slot, i));
    }
    draft_.fetches.resize(compilation.fetch_count);
  }

  Draft run() {
    for (const Node& node : graph_.nodes) {
      if (node.op->has(ir::kEffect)) continue;
      lower(node);
      for (const ValueId output : node.outputs) lower_checks_of(output);
    }
    // A value that is both stored and fetched is computed into its slot, and copied to the caller.
    for (const Node& node : graph_.nodes) {
      if (node.is(ir::kFetch) && !node.attrs.has("position"))
        draft_.buffers[views_[node.inputs[0]].buffer].pinned = true;
    }
    for (const Node& node : graph_.nodes) {
      if (node.is(ir::kWrite)) lower_write(node);
    }
    for (const Node& node : graph_.nodes) {
      if (node.is(ir::kFetch) && node.attrs.has("position")) lower_fetch(node);
    }
    draft_.passes.push_back(std::move(layout_report_));
    fixed_.report();
    return std::move(draft_);
  }

 private:
  TensorDesc describe(ValueId value) const {
    const ir::Type& type = graph_.type(value);
    TensorDesc desc = TensorDesc::row_major(type.dtype, ir::to_ints(sizes_.bind(type.shape)));
    // Sums of such sizes, and the kernels' offsets, then stay far from overflow.
    constexpr std::int64_t kMostElements = std::int64_t{1} << 44;
    if (desc.rank() > 0 &&
        desc.strides[0] * std::max<std::int64_t>(desc.shape[0], 1) > kMostElements) {
      fail("{} is too large; the limit is 2^44 elements", label(value, desc));
    }
    return desc;
  }

  std::string label(ValueId value, const TensorDesc& desc) const {
    return fmt::format("{}: {}{}", graph_.values[value].name, to_string(desc.dtype),
                       to_string(desc.shape));
  }

  View new_view(const TensorDesc& desc, Home home = Home::arena, std::size_t index = 0) {
    return {draft_.add_buffer({.home = home, .bytes = desc.bytes(), .index = index}), 0, desc};
  }

  View constant_view(const Tensor& tensor) {
    draft_.constants.push_back(tensor);
    return new_view(TensorDesc::row_major(tensor.dtype(), tensor.shape()), Home::constant,
                    draft_.constants.size() - 1);
  }

  void lower(const Node& symbolic) {
    Node node = sizes_.bind(symbolic);
    if (node.is(ops::kStoredCast)) node.op = &ops::kCast;
    role_ = node.role;
    const bool is_fixed = fixed_.determine(symbolic, node);
    if (node.is(ir::kInput)) {
      views_[node.output()] = new_view(describe(node.output()), Home::feed,
                                       compilation_.feed_index(node.attrs.text("name")));
    } else if (node.is(ir::kRead)) {
      views_[node.output()] = slots_[compilation_.slot_index(node.slot->name)];
    } else if (node.is(ops::kScalar)) {
      const Tensor value = ops::scalar_tensor(node.attrs);
      views_[node.output()] = constant_view(is_fixed ? fixed_.intern(value) : value);
    } else if (node.is(ops::kConstant)) {
      views_[node.output()] = constant_view(node.attrs.tensor("value"));
    } else if (node.is(ops::kCoalesce)) {
      lower_coalesce(node);
    } else if (ops::is_exchange(*node.op)) {
      lower_exchange(node);
    } else if (node.op->has(ir::kView)) {
      lower_view(node);
    } else {
      lower_kernel(node, is_fixed);
    }
    if (is_fixed) fixed_.add(node, views_);
  }

  // Straight after the indices, so that no reader can come before their check.
  void lower_checks_of(ValueId value) {
    const auto checks = checks_.find(value);
    if (checks == checks_.end()) return;
    for (const Node* check : checks->second) lower(*check);
  }

  void lower_view(const Node& node) {
    const ValueId input = node.inputs.front();
    auto outputs = apply_view(node, views_[input]);
    if (outputs) {
      ++layout_report_.rewrites;
    } else {
      outputs =
          apply_view(node, in_layout(input, describe(input), "strides cannot express a reshape"));
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      views_[node.outputs[i]] = outputs.value()[i];
  }

  void lower_coalesce(const Node& node) {
    const BufferId block = draft_.add_buffer({});
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const View member = views_[node.outputs[i]] = in_own_buffer(node.inputs[i]);
      Buffer& buffer = draft_.buffers[member.buffer];
      buffer.parent = block;
      buffer.offset = draft_.buffers[block].bytes;
      draft_.buffers[block].bytes += round_up(buffer.bytes, kAlignment);
    }
  }

  void lower_exchange(const Node& node) {
    std::vector<View> inputs;
    for (const ValueId input : node.inputs) inputs.push_back(views_[input]);
    const std::vector<View> outputs = add_exchange(draft_, node, inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) views_[node.outputs[i]] = outputs[i];
  }

  void lower_kernel(const Node& node, bool is_fixed) {
    const auto describe_value = [this](ValueId value) { return describe(value); };
    KernelRequest request{
        .graph = graph_, .node = node, .options = options_, .describe = describe_value};
    for (const ValueId input : node.inputs) {
      request.inputs.push_back(views_[input].desc);
      request.unchanging.push_back(!is_fixed && fixed_.can_pack(input, views_[input]));
    }
    for (const ValueId output : node.outputs) {
      request.outputs.push_back(describe(output));
      request.used.push_back(used_[output]);
    }
    const bool is_check = node.outputs.empty();
    const bool has_work = is_check || std::ranges::any_of(request.outputs, &TensorDesc::size);
    Step step{.role = node.role, .is_check = is_check, .is_checked = node.op->indices != nullptr};
    if (has_work) step.kernel = backend_.prepare(request);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      step.inputs.push_back(
          in_layout(node.inputs[i], request.inputs[i], step.kernel.name + " needs another layout"));
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      ensure(request.outputs[i].is_dense(), "a kernel's output is not dense");
      if (!request.outputs[i].is_row_major()) ++layout_report_.rewrites;
      step.outputs.push_back(views_[node.outputs[i]] = new_view(request.outputs[i]));
    }
    step.label = is_check ? label(node.inputs[0], request.inputs[0])
                          : label(node.output(), request.outputs[0]);
    if (is_check && node.attrs.flag("agreed")) agree_on(step);
    if (!has_work) return;
    if (is_fixed && fixed_.should_fold(step.inputs, request.outputs))
      return fixed_.compute(step, ir::print(graph_, node));
    fixed_.pack(step);
    draft_.steps.push_back(std::move(step));
  }

  // One copy serves every reader that wants the same layout.
  View in_layout(ValueId value, const TensorDesc& wanted, const std::string& reason) {
    const View& view = views_[value];
    if (same_layout(view.desc, wanted)) return {view.buffer, view.offset, wanted};
    std::vector<View>& copies = copies_[value];
    for (const View& existing : copies) {
      if (same_layout(existing.desc, wanted)) return {existing.buffer, 0, wanted};
    }
    const View result = copies.emplace_back(copy(value, wanted));
    if (wanted.size() > 0 && fixed_.can_rearrange(value, view)) {
      fixed_.compute(draft_.steps.back(), "copy");
      draft_.steps.pop_back();
    } else {
      ++layout_report_.declined["copied: " + reason];
    }
    return result;
  }

  View copy(ValueId value, const TensorDesc& layout) {
    const View result = new_view(layout);
    if (layout.size() == 0) return result;
    Node node;
    node.op = &ops::kCopy;
    node.inputs = node.outputs = {value};
    const auto describe_value = [this](ValueId any) { return describe(any); };
    KernelRequest request{graph_, node,     {views_[value].desc}, {layout},
                          {true}, options_, describe_value};
    draft_.steps.push_back({.kernel = backend_.prepare(request),
                            .inputs = {views_[value]},
                            .outputs = {result},
                            .label = label(value, layout),
                            .role = role_});
    return result;
  }

  // Row-major, and filling a buffer whose place is still open.
  View in_own_buffer(ValueId value) {
    const View& view = views_[value];
    const Buffer& buffer = draft_.buffers[view.buffer];
    const bool fits =
        buffer.is_free() && view.desc.is_row_major() && view.desc.bytes() == buffer.bytes;
    return fits ? view : copy(value, describe(value));
  }

  void lower_write(const Node& node) {
    role_ = node.role;
    const BufferId value = in_own_buffer(node.inputs.front()).buffer;
    draft_.buffers[value].replaces = slots_[compilation_.slot_index(node.slot->name)].buffer;
  }

  void lower_fetch(const Node& node) {
    role_ = node.role;
    const View view = in_own_buffer(node.inputs.front());
    Buffer& buffer = draft_.buffers[view.buffer];
    buffer.home = Home::fetch;
    buffer.index = node.attrs.integer("position");
    draft_.fetches[buffer.index] = view.desc;
  }

  const Compilation& compilation_;
  const ir::Graph& graph_;
  const Sizes& sizes_;
  const Backend& backend_;
  KernelOptions options_;
  Draft draft_;
  std::vector<View> views_;
  std::vector<bool> used_;
  FixedValues fixed_;
  std::vector<View> slots_;
  std::unordered_map<ValueId, std::vector<View>> copies_;
  std::unordered_map<ValueId, std::vector<const Node*>> checks_;
  Role role_ = Role::forward;
  PassReport layout_report_{.name = "layout_pass"};
};

}  // namespace

Draft lower(const Compilation& compilation, const Sizes& sizes, const Backend& backend,
            const KernelOptions& options) {
  return Lowering(compilation, sizes, backend, options).run();
}

}  // namespace oarlock::runtime

#include "runtime/planning/lowering.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/ints.h"
#include "base/memory.h"
#include "ops/elementwise.h"
#include "ops/exchange.h"
#include "ops/fused.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/source.h"
#include "ops/stored_cast.h"
#include "runtime/planning/constant_folder.h"
#include "runtime/planning/exchanges.h"
#include "runtime/planning/views.h"

namespace oarlock::runtime {
namespace {

using ir::Node;
using ir::ValueId;
using Home = Buffer::Home;

class Lowering {
 public:
  Lowering(const Compilation& compilation, const Sizes& sizes, const BuildStrategy& strategy,
           const Backend& backend, int threads)
      : compilation_(compilation),
        graph_(*compilation.graph),
        sizes_(sizes),
        backend_(backend),
        options_{.threads = threads, .winograd = strategy.winograd},
        views_(graph_.values.size()),
        used_(graph_.values.size()),
        folder_(compilation, strategy, draft_, backend) {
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
    folder_.report();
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
    const View view = new_view(TensorDesc::row_major(tensor.dtype(), tensor.shape()),
                               Home::constant, draft_.constants.size() - 1);
    draft_.buffers[view.buffer].is_unchanging = true;
    return view;
  }

  void lower(const Node& symbolic) {
    Node node = sizes_.bind(symbolic);
    role_ = node.role;
    folder_.visit(symbolic, node);
    if (node.is(ir::kInput)) {
      views_[node.output()] = new_view(describe(node.output()), Home::feed,
                                       compilation_.feed_index(node.attrs.text("name")));
    } else if (node.is(ir::kRead)) {
      views_[node.output()] = slots_[compilation_.slot_index(node.slot->name)];
    } else if (node.is(ops::kScalar)) {
      views_[node.output()] = constant_view(ops::scalar_tensor(node.attrs));
    } else if (node.is(ops::kConstant)) {
      views_[node.output()] = constant_view(node.attrs.tensor("value"));
    } else if (node.is(ops::kCoalesce)) {
      lower_coalesce(node);
    } else if (ops::is_exchange(*node.op)) {
      lower_exchange(node);
    } else if (node.op->has(ir::kView)) {
      lower_view(node);
    } else if (node.is(ops::kStoredCast)) {
      node.op = &ops::kCast;
      std::optional<Step> step = kernel_step(node);
      if (step && !folder_.fold_stored_cast(*step)) add_step(node, *step);
    } else if (std::optional<Step> step = kernel_step(node)) {
      add_step(node, *step);
    }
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

  void add_step(const Node& node, Step& step) {
    folder_.pack(step);
    if (!folder_.fold(node, step)) draft_.steps.push_back(std::move(step));
  }

  // The node's outputs get their views here. There is no step if all of them are empty.
  std::optional<Step> kernel_step(const Node& node) {
    const auto describe_value = [this](ValueId value) { return describe(value); };
    const auto make_request = [&](bool may_pack) {
      KernelRequest made{
          .graph = graph_, .node = node, .options = options_, .describe = describe_value};
      for (const ValueId input : node.inputs) {
        made.inputs.push_back(views_[input].desc);
        made.unchanging.push_back(may_pack && folder_.may_pack(node, input, views_[input]));
      }
      for (const ValueId output : node.outputs) {
        made.outputs.push_back(describe(output));
        made.used.push_back(used_[output]);
      }
      return made;
    };
    KernelRequest request = make_request(true);
    const bool has_work =
        node.outputs.empty() || std::ranges::any_of(request.outputs, &TensorDesc::size);
    Kernel kernel = has_work ? backend_.prepare(request) : Kernel();
    if (folder_.packs_too_much(node, kernel, request.inputs)) {
      KernelRequest plain = make_request(false);
      kernel = backend_.prepare(plain);
      return place_operands(plain, std::move(kernel));
    }
    Step step = place_operands(request, std::move(kernel));
    return has_work ? std::optional(std::move(step)) : std::nullopt;
  }

  Step place_operands(const KernelRequest& request, Kernel kernel) {
    const Node& node = request.node;
    const auto takes_indices = [](const Node& op) { return op.op->indices != nullptr; };
    Step step{.kernel = std::move(kernel),
              .used = request.used,
              .role = node.role,
              .is_check = node.outputs.empty(),
              .is_checked = std::ranges::any_of(ops::ops_of(node), takes_indices)};
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      step.inputs.push_back(
          in_layout(node.inputs[i], request.inputs[i], step.kernel.name + " needs another layout"));
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      ensure(request.outputs[i].is_dense(), "a kernel's output is not dense");
      if (!request.outputs[i].is_row_major()) ++layout_report_.rewrites;
      step.outputs.push_back(views_[node.outputs[i]] = new_view(request.outputs[i]));
    }
    step.label = step.is_check ? label(node.inputs[0], request.inputs[0])
                               : label(node.output(), request.outputs[0]);
    if (step.is_check) {
      step.check = std::ssize(draft_.checks);
      step.is_exchange = node.attrs.flag("agreed");
      draft_.checks.push_back(node.attrs);
    }
    return step;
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
    if (wanted.size() > 0 && folder_.fold_copy(value, draft_.steps.back())) {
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
  ConstantFolder folder_;
  std::vector<View> slots_;
  std::unordered_map<ValueId, std::vector<View>> copies_;
  std::unordered_map<ValueId, std::vector<const Node*>> checks_;
  Role role_ = Role::forward;
  PassReport layout_report_{.name = "layout_pass"};
};

}  // namespace

Draft lower(const Compilation& compilation, const Sizes& sizes, const BuildStrategy& strategy,
            const Backend& backend, int threads) {
  return Lowering(compilation, sizes, strategy, backend, threads).run();
}

}  // namespace oarlock::runtime

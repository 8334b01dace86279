#include "backends/cpu/kernels/indexing.h"

#include <algorithm>

#include "backends/cpu/operands.h"
#include "backends/cpu/registry.h"
#include "ops/indexing.h"

namespace oarlock::cpu {
namespace {

/// Settles the layouts. With a vector of indices, the table and what is picked have the same axes,
/// so both keep the order of input `leader`: a channels-last image stays that way.
Indexing describe_indexing(KernelRequest& request, std::size_t leader) {
  const bool per_element =
      request.node.is(ops::kGatherElements) || request.node.is(ops::kScatterAddElements);
  const Ints shape = request.inputs[0].shape;
  Ints order = iota(std::ssize(shape));
  if (!per_element && request.inputs[1].rank() == 1) {
    order = request.inputs[leader].axis_order();
    request.inputs[1].set_row_major();
    for (TensorDesc* desc : {request.inputs.data(), &request.inputs[leader], &request.outputs[0]}) {
      desc->set_order(order);
    }
  } else {
    want_row_major(request);
  }
  const std::int64_t axis = request.node.attrs.integer("axis");
  Indexing op{.outer = 1,
              .size = shape[axis],
              .count = per_element ? request.inputs[1].shape[axis] : request.inputs[1].size(),
              .inner = 1,
              .per_element = per_element};
  const auto middle = std::ranges::find(order, axis);
  for (auto outer = order.begin(); outer != middle; ++outer) op.outer *= shape[*outer];
  for (auto inner = middle + 1; inner != order.end(); ++inner) op.inner *= shape[*inner];
  return op;
}

Indexing with_indices(Indexing op, const KernelArgs& args) {
  op.indices = args.in<std::int64_t>(1);
  return op;
}

Kernel prepare_gather(KernelRequest& request) {
  const auto run = [op = describe_indexing(request, 0),
                    bytes = static_cast<std::int64_t>(size_of(request.inputs[0].dtype)),
                    threads = request.options.threads](const KernelArgs& args) {
    gather(with_indices(op, args), bytes, args.inputs[0], args.outputs[0], threads);
  };
  return {.name = std::string(request.node.op->name), .run = run};
}

Kernel prepare_scatter_add(KernelRequest& request) {
  const auto run = [op = describe_indexing(request, 2),
                    threads = request.options.threads](const KernelArgs& args) {
    scatter_add(with_indices(op, args), args.in(0), args.in(2), args.out(0), threads);
  };
  return {.name = std::string(request.node.op->name), .run = run, .in_place = {{0, 0}}};
}

Kernel prepare_scatter(KernelRequest& request) {
  // The table is far larger than the updates, so it must not follow their layout.
  want_row_major(request);
  const auto run = [op = describe_indexing(request, 0)](const KernelArgs& args) {
    scatter(with_indices(op, args), args.in(0), args.in(2), args.out(0));
  };
  return {.name = "scatter", .run = run, .in_place = {{0, 0}}};
}

Kernel prepare_check_indices(KernelRequest& request) {
  want_row_major(request);
  const ir::Attrs& attrs = request.node.attrs;
  const std::int64_t bound = attrs.integer("bound");
  std::optional<std::int64_t> ignored;
  if (attrs.has("ignored")) ignored = attrs.integer("ignored");
  const auto run = [=, count = request.inputs[0].size()](const KernelArgs& args) {
    const auto* indices = args.in<std::int64_t>(0);
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t index = indices[i];
      if ((index < 0 || index >= bound) && index != ignored) return args.refuse(index, i);
    }
  };
  return {.name = "check_indices", .run = run};
}

bool any_dtype(const ir::Graph& /*graph*/, const ir::Node& /*node*/) { return true; }

}  // namespace

KernelRows indexing_kernels() {
  return {{&ops::kGather, prepare_gather, any_dtype},
          {&ops::kGatherElements, prepare_gather, any_dtype},
          {&ops::kScatterAdd, prepare_scatter_add},
          {&ops::kScatterAddElements, prepare_scatter_add},
          {&ops::kScatter, prepare_scatter},
          {&ops::kCheckIndices, prepare_check_indices, any_dtype}};
}

}  // namespace oarlock::cpu

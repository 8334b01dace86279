#include "ops/indexing.h"

#include <algorithm>
#include <optional>

#include "backends/reference/kernel.h"

namespace oarlock::reference {
namespace {

/// Where in `x` a gather finds the element `picked` of its result.
using Source = Index (*)(const Array& x, const Array& indices, std::int64_t axis,
                         const Index& picked);

Index source_of_slices(const Array& x, const Array& indices, std::int64_t axis,
                       const Index& picked) {
  const std::int64_t after_indices = axis + indices.rank();
  Index source = picked;
  source[axis] = indices.at(picked, after_indices).integer();
  std::copy_n(picked.begin() + after_indices, x.rank() - axis - 1, source.begin() + axis + 1);
  return source;
}

Index source_of_elements(const Array& /*x*/, const Array& indices, std::int64_t axis,
                         const Index& picked) {
  Index source = picked;
  source[axis] = indices[picked].integer();
  return source;
}

Kernel prepare_gather(const KernelRequest& request) {
  const Source source = request.node.is(ops::kGather) ? source_of_slices : source_of_elements;
  const std::int64_t axis = request.node.attrs.integer("axis");
  return plain_kernel(request, [=](const Operands& op) {
    const Array x = op.in(0);
    const Array indices = op.in(1);
    const Array y = op.out();
    for_each_index(y.shape(), [&](const Index& i) { y[i].set(x[source(x, indices, axis, i)]); });
  });
}

Kernel prepare_scatter_add(const KernelRequest& request) {
  const Source source = request.node.is(ops::kScatterAdd) ? source_of_slices : source_of_elements;
  const std::int64_t axis = request.node.attrs.integer("axis");
  return summing_kernel(request, [=](const Operands& op) {
    const Array indices = op.in(1);
    const Array updates = op.in(2);
    const Array y = op.out();
    y.set(op.in(0));
    for_each_index(updates.shape(),
                   [&](const Index& i) { y[source(y, indices, axis, i)].add(updates[i]); });
  });
}

Kernel prepare_check_indices(const KernelRequest& request) {
  const ir::Attrs& attrs = request.node.attrs;
  const std::int64_t bound = attrs.integer("bound");
  const auto ignored =
      attrs.has("ignored") ? std::optional(attrs.integer("ignored")) : std::nullopt;
  return plain_kernel(request, [bound, ignored](const Operands& op) {
    const Array indices = op.in(0);
    std::int64_t position = 0;
    for_each_index(indices.shape(), [&](const Index& i) {
      const std::int64_t index = indices[i].integer();
      if ((index < 0 || index >= bound) && index != ignored) op.args.refuse(index, position);
      ++position;
    });
  });
}

}  // namespace

KernelRows indexing_kernels() {
  return {{&ops::kGather, prepare_gather},
          {&ops::kGatherElements, prepare_gather},
          {&ops::kScatterAdd, prepare_scatter_add},
          {&ops::kScatterAddElements, prepare_scatter_add},
          {&ops::kCheckIndices, prepare_check_indices}};
}

}  // namespace oarlock::reference

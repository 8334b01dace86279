// Copy, concat and pad: each is a list of strided copies into parts of its output.
#include <algorithm>
#include <cstddef>

#include "backends/cpu/loop_node.h"
#include "backends/cpu/loop_plan.h"
#include "backends/cpu/registry.h"
#include "ops/movement.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

/// Some of the output's elements.
struct Part {
  TensorDesc desc;
  int64_t offset = 0;

  Part sliced(int64_t axis, int64_t start, int64_t count, int64_t step = 1) const {
    Part part{desc, offset + start * desc.strides[axis]};
    part.desc.shape[axis] = count;
    if (count > 1) part.desc.strides[axis] *= step;
    return part;
  }
};

class Copies {
 public:
  explicit Copies(const KernelRequest& request) : request_(request) {}

  void copy(int input, const Part& to) { add(input, request_.inputs[input], to); }
  void fill(const Part& to) { add(kFiller, {to.desc.dtype}, to); }

  /// `filler` is the one element that `fill` spreads.
  Kernel kernel(const Tensor& filler = {}) {
    const auto run = [copies = std::move(copies_), filler](const KernelArgs& args) {
      for (const auto& [loop, input, offset] : copies) {
        void* from = input == kFiller ? filler.data() : args.inputs[input];
        void* to = args.out<std::byte>(0) + offset;
        loop.run({&from, &to, args.scratch});
      }
    };
    return {
        .name = std::string(request_.node.op->name), .run = run, .scratch_bytes = scratch_bytes_};
  }

 private:
  static constexpr int kFiller = -1;

  struct Copy {
    Loop loop;
    int input;
    int64_t offset_bytes;
  };

  void add(int input, const TensorDesc& from, const Part& to) {
    if (to.desc.size() == 0) return;
    Loop loop = plan_loop(LoopProgram::copy(from.dtype), {to.desc.shape, {from}, {to.desc}},
                          to.desc.axis_order(), request_.options.threads);
    scratch_bytes_ = std::max(scratch_bytes_, loop.scratch_bytes());
    copies_.push_back(
        {std::move(loop), input, to.offset * static_cast<int64_t>(size_of(from.dtype))});
  }

  const KernelRequest& request_;
  std::vector<Copy> copies_;
  int64_t scratch_bytes_ = 0;
};

Part output_like_largest_input(KernelRequest& request) {
  const TensorDesc& largest = *std::ranges::max_element(request.inputs, {}, &TensorDesc::size);
  request.outputs[0].set_order(largest.axis_order());
  return {request.outputs[0]};
}

Kernel prepare_copy(KernelRequest& request) {
  Copies copies(request);
  copies.copy(0, {request.outputs[0]});
  return copies.kernel();
}

Kernel prepare_concat(KernelRequest& request) {
  const Part whole = output_like_largest_input(request);
  const int64_t axis = request.node.attrs.integer("axis");
  Copies copies(request);
  int64_t start = 0;
  for (int input = 0; input < std::ssize(request.inputs); ++input) {
    const int64_t count = request.inputs[input].shape[axis];
    copies.copy(input, whole.sliced(axis, start, count));
    start += count;
  }
  return copies.kernel();
}

// An element that the input supplies is written only once, unless steps leave gaps around it.
Kernel prepare_pad(KernelRequest& request) {
  const TensorDesc& x = request.inputs[0];
  const Ints starts = request.node.attrs.ints("starts");
  const Ints steps = request.node.attrs.ints("steps");
  Part hull = output_like_largest_input(request);
  Part target = hull;
  Copies copies(request);
  if (x.size() == 0) {
    copies.fill(hull);
  } else {
    for (const int64_t axis : x.axis_order()) {
      const int64_t last = starts[axis] + (x.shape[axis] - 1) * steps[axis];
      const int64_t begin = std::min(starts[axis], last);
      const int64_t end = std::max(starts[axis], last) + 1;
      copies.fill(hull.sliced(axis, 0, begin));
      copies.fill(hull.sliced(axis, end, hull.desc.shape[axis] - end));
      hull = hull.sliced(axis, begin, end - begin);
      target = target.sliced(axis, starts[axis], x.shape[axis], steps[axis]);
    }
    if (hull.desc.shape != x.shape) copies.fill(hull);
    copies.copy(0, target);
  }
  return copies.kernel(Tensor::full({}, request.node.attrs.number("value"), x.dtype));
}

}  // namespace

KernelRows movement_kernels() {
  return {{&ops::kCopy, prepare_copy, has_no_float64},
          {&ops::kConcat, prepare_concat, has_no_float64},
          {&ops::kPad, prepare_pad, has_no_float64}};
}

}  // namespace oarlock::cpu

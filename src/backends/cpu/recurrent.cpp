#include "backends/cpu/kernels/recurrent.h"

#include "backends/cpu/operands.h"
#include "backends/cpu/packing.h"
#include "backends/cpu/registry.h"
#include "ops/recurrent.h"

namespace oarlock::cpu {
namespace {

using Kind = Recurrence::Kind;

/// The sizes and settings of any of the four ops, and the inputs that they all have.
class Operands {
 public:
  Operands(const KernelRequest& request, bool is_lstm, std::size_t weight)
      : weight_(weight), lengths_(request.node.op->min_inputs), count_(request.inputs.size()) {
    const ir::Attrs& attrs = request.node.attrs;
    const Kind gru = attrs.flag("linear_before_reset") ? Kind::gru : Kind::gru_reset_first;
    sizes = {.kind = is_lstm ? Kind::lstm : gru,
             .steps = request.inputs[0].shape[0],
             .batch = request.inputs[0].shape[1],
             .hidden = request.inputs[weight].shape[1],
             .reverse = attrs.flag("reverse")};
  }

  Recurrence bind(const KernelArgs& args) const {
    Recurrence op = sizes;
    op.weight = args.in(weight_);
    if (count_ > lengths_) op.lengths = args.in<std::int64_t>(lengths_);
    return op;
  }

  /// All but `run`.
  Kernel kernel(const KernelRequest& request, Kernel::InPlace gates) const {
    return {.name = std::string(request.node.op->name),
            .scratch_bytes = recurrent_scratch_bytes(sizes),
            .flops = 2.0 * static_cast<double>(sizes.steps * sizes.batch) *
                     static_cast<double>(request.inputs[weight_].size()),
            .in_place = {gates}};
  }

  Recurrence sizes;

 private:
  std::size_t weight_;
  std::size_t lengths_;
  std::size_t count_;
};

RecurrentForward lstm_data(const KernelArgs& args) {
  return {.x = args.in(0),
          .first_hidden = args.in(2),
          .first_cell = args.in(3),
          .y = args.out(0),
          .last_hidden = args.out(1),
          .last_cell = args.out(2),
          .gates = args.out(3),
          .kept = args.out(4)};
}

RecurrentForward gru_data(const KernelArgs& args) {
  return {.x = args.in(0),
          .bias = args.in(2),
          .first_hidden = args.in(3),
          .y = args.out(0),
          .last_hidden = args.out(1),
          .gates = args.out(2),
          .kept = args.out(3)};
}

Kernel prepare_forward(KernelRequest& request) {
  constexpr int kWeight = 1;
  want_row_major(request);
  const bool is_lstm = request.node.is(ops::kLstm);
  Operands operands(request, is_lstm, kWeight);
  const Recurrence unpacked = operands.sizes;
  const std::int64_t packed_bytes = packed_recurrent_weight_bytes(unpacked);
  operands.sizes.is_packed = packed_bytes > 0 && is_unchanging(request, kWeight);

  Kernel kernel = operands.kernel(request, {.input = 0, .output = is_lstm ? 3 : 2});
  kernel.run = [=, threads = request.options.threads](const KernelArgs& args) {
    recurrent(operands.bind(args), is_lstm ? lstm_data(args) : gru_data(args), args.scratch,
              threads);
  };
  if (!operands.sizes.is_packed) return kernel;
  const auto pack = [unpacked](const KernelArgs& args) {
    Recurrence op = unpacked;
    op.weight = args.in(0);
    pack_recurrent_weight(op, args.out(0));
  };
  kernel.packings = {{.input = kWeight, .key = "recurrent", .bytes = packed_bytes, .run = pack}};
  return kernel;
}

RecurrentBackward lstm_grad_data(const KernelArgs& args) {
  return {.dy = args.in(0),
          .dlast_hidden = args.in(1),
          .dlast_cell = args.in(2),
          .gates = args.in(3),
          .kept = args.in(4),
          .first_cell = args.in(6),
          .dx = args.out(0),
          .dfirst_hidden = args.out(1),
          .dfirst_cell = args.out(2)};
}

RecurrentBackward gru_grad_data(const KernelArgs& args) {
  return {.dy = args.in(0),
          .dlast_hidden = args.in(1),
          .gates = args.in(2),
          .kept = args.in(3),
          .previous = args.in(5),
          .dx = args.out(0),
          .dproducts = args.out(1),
          .dfirst_hidden = args.out(2)};
}

Kernel prepare_backward(KernelRequest& request) {
  // It is often a transposed view, or one direction's half of a wider gradient.
  const TensorDesc given_dy = request.inputs[0];
  want_row_major(request);
  if (given_dy.strides[2] == 1) request.inputs[0] = given_dy;
  const bool is_lstm = request.node.is(ops::kLstmGrad);
  const Operands operands(request, is_lstm, is_lstm ? 5 : 4);

  Kernel kernel = operands.kernel(request, {.input = is_lstm ? 3 : 2, .output = 0});
  kernel.run = [=, strides = request.inputs[0].strides,
                threads = request.options.threads](const KernelArgs& args) {
    RecurrentBackward data = is_lstm ? lstm_grad_data(args) : gru_grad_data(args);
    data.dy_step_stride = strides[0];
    data.dy_row_stride = strides[1];
    recurrent_backward(operands.bind(args), data, args.scratch, threads);
  };
  return kernel;
}

}  // namespace

KernelRows recurrent_kernels() {
  return {{&ops::kLstm, prepare_forward},
          {&ops::kLstmGrad, prepare_backward},
          {&ops::kGru, prepare_forward},
          {&ops::kGruGrad, prepare_backward}};
}

}  // namespace oarlock::cpu

#include "backends/cpu/kernels/recurrent_cells.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/recurrent_cells.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

// Both take the function's result.
HWY_INLINE Floats sigmoid_slope(Floats y) { return hn::Mul(y, hn::Sub(splat(1), y)); }
HWY_INLINE Floats tanh_slope(Floats y) { return hn::NegMulAdd(y, y, splat(1)); }

// A sweep for each function is faster than one for the whole cell, whose chain of dependent
// instructions is too long for the processor to overlap with the next.
void sigmoid_gates(const CellForward& op, int64_t first, int64_t last) {
  for (int64_t at = first * op.stride; at <= last * op.stride; at += op.stride) {
    map(
        op.count, op.gates + at, [](Floats x, Floats p) HWY_ATTR { return sigmoid(hn::Add(x, p)); },
        op.x + at, op.products + at);
  }
}

void candidate_gate(const CellForward& op) {
  const int64_t at = 2 * op.stride;
  map(
      op.count, op.gates + at, [](Floats x, Floats p) HWY_ATTR { return tanh(hn::Add(x, p)); },
      op.x + at, op.products + at);
}

void lstm_cells(const CellForward& op) {
  sigmoid_gates(op, 0, 1);
  candidate_gate(op);
  sigmoid_gates(op, 3, 3);
  for_each_vector(op.count, [op](int64_t i, auto part) HWY_ATTR {
    const auto gate = [&](int index)
                          HWY_ATTR { return part.load(op.gates + index * op.stride + i); };
    const Floats c = hn::MulAdd(gate(1), part.load(op.cell + i), hn::Mul(gate(0), gate(2)));
    const Floats h = hn::Mul(gate(3), tanh(c));
    part.store(c, op.cell + i);
    part.store(c, op.kept + i);
    part.store(h, op.next_hidden + i);
    part.store(h, op.y + i);
  });
}

void reset_candidate_gate(const CellForward& op) {
  const int64_t at = 2 * op.stride;
  for_each_vector(op.count, [op, at](int64_t i, auto part) HWY_ATTR {
    const Floats inner = part.load(op.products + at + i);
    const Floats sum = hn::MulAdd(part.load(op.gates + i), inner, part.load(op.x + at + i));
    part.store(inner, op.kept + i);
    part.store(tanh(sum), op.gates + at + i);
  });
}

void mix_gru_state(const CellForward& op) {
  for_each_vector(op.count, [op](int64_t i, auto part) HWY_ATTR {
    const Floats z = part.load(op.gates + op.stride + i);
    const Floats n = part.load(op.gates + 2 * op.stride + i);
    const Floats h = hn::MulAdd(z, hn::Sub(part.load(op.hidden + i), n), n);
    part.store(h, op.next_hidden + i);
    part.store(h, op.y + i);
  });
}

void forward_cells(RecurrentStage stage, const CellForward& op) {
  switch (stage) {
    case RecurrentStage::lstm:
      return lstm_cells(op);
    case RecurrentStage::gru:
      sigmoid_gates(op, 0, 1);
      reset_candidate_gate(op);
      return mix_gru_state(op);
    case RecurrentStage::gru_first_half:
      sigmoid_gates(op, 0, 1);
      return map(
          op.count, op.kept, [](Floats r, Floats h) HWY_ATTR { return hn::Mul(r, h); }, op.gates,
          op.hidden);
    case RecurrentStage::gru_second_half:
      candidate_gate(op);
      return mix_gru_state(op);
  }
}

void lstm_cells_backward(const CellBackward& op) {
  for_each_vector(op.count, [op](int64_t i, auto part) HWY_ATTR {
    const Floats input = part.load(op.gates + i);
    const Floats forget = part.load(op.gates + op.stride + i);
    const Floats candidate = part.load(op.gates + 2 * op.stride + i);
    const Floats output = part.load(op.gates + 3 * op.stride + i);
    const Floats squashed = tanh(part.load(op.kept + i));
    const Floats dh = hn::Add(part.load(op.dhidden + i), part.load(op.dy + i));
    const Floats dc =
        hn::MulAdd(hn::Mul(dh, output), tanh_slope(squashed), part.load(op.dcell + i));
    const Floats dforget = hn::Mul(dc, part.load(op.previous + i));
    part.store(hn::Mul(hn::Mul(dc, candidate), sigmoid_slope(input)), op.dx + i);
    part.store(hn::Mul(dforget, sigmoid_slope(forget)), op.dx + op.stride + i);
    part.store(hn::Mul(hn::Mul(dc, input), tanh_slope(candidate)), op.dx + 2 * op.stride + i);
    part.store(hn::Mul(hn::Mul(dh, squashed), sigmoid_slope(output)), op.dx + 3 * op.stride + i);
    part.store(hn::Mul(dc, forget), op.dcell + i);
    part.store(zeros(), op.dhidden + i);
  });
}

// The update gate and the candidate, which both forms have in common.
void gru_mix_backward(const CellBackward& op) {
  for_each_vector(op.count, [op](int64_t i, auto part) HWY_ATTR {
    const Floats z = part.load(op.gates + op.stride + i);
    const Floats n = part.load(op.gates + 2 * op.stride + i);
    const Floats dh = hn::Add(part.load(op.dhidden + i), part.load(op.dy + i));
    const Floats dz =
        hn::Mul(hn::Mul(dh, hn::Sub(part.load(op.previous + i), n)), sigmoid_slope(z));
    const Floats dn = hn::Mul(hn::Mul(dh, hn::Sub(splat(1), z)), tanh_slope(n));
    for (float* to : {op.dx, op.dproducts}) {
      part.store(dz, to + op.stride + i);
      part.store(dn, to + 2 * op.stride + i);
    }
    part.store(hn::Mul(dh, z), op.dhidden + i);
  });
}

void reset_product_backward(const CellBackward& op) {
  for_each_vector(op.count, [op](int64_t i, auto part) HWY_ATTR {
    const Floats r = part.load(op.gates + i);
    const Floats dn = part.load(op.dx + 2 * op.stride + i);
    const Floats dr = hn::Mul(hn::Mul(dn, part.load(op.kept + i)), sigmoid_slope(r));
    part.store(dr, op.dx + i);
    part.store(dr, op.dproducts + i);
    part.store(hn::Mul(dn, r), op.dproducts + 2 * op.stride + i);
  });
}

void reset_state_backward(const CellBackward& op) {
  for_each_vector(op.count, [op](int64_t i, auto part) HWY_ATTR {
    const Floats r = part.load(op.gates + i);
    const Floats dinner = part.load(op.dinner + i);
    const Floats dr = hn::Mul(hn::Mul(dinner, part.load(op.previous + i)), sigmoid_slope(r));
    part.store(dr, op.dx + i);
    part.store(dr, op.dproducts + i);
    part.store(hn::MulAdd(dinner, r, part.load(op.dhidden + i)), op.dhidden + i);
  });
}

void backward_cells(RecurrentStage stage, const CellBackward& op) {
  switch (stage) {
    case RecurrentStage::lstm:
      return lstm_cells_backward(op);
    case RecurrentStage::gru:
      gru_mix_backward(op);
      return reset_product_backward(op);
    case RecurrentStage::gru_first_half:
      return reset_state_backward(op);
    case RecurrentStage::gru_second_half:
      return gru_mix_backward(op);
  }
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

namespace {

HWY_EXPORT(forward_cells);
HWY_EXPORT(backward_cells);

}  // namespace

void run_cells(RecurrentStage stage, const CellForward& cells) {
  HWY_DYNAMIC_DISPATCH(forward_cells)(stage, cells);
}

void run_cells(RecurrentStage stage, const CellBackward& cells) {
  HWY_DYNAMIC_DISPATCH(backward_cells)(stage, cells);
}

}  // namespace oarlock::cpu
#endif

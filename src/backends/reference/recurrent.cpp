#include "ops/recurrent.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/reference/kernel.h"

namespace oarlock::reference {
namespace {

using std::int64_t;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// One sequence of the batch, with room for its state in double precision.
struct Sequence {
  const Operands& op;
  int64_t row;
  int64_t hidden;
  int64_t length;
  bool reverse;
  bool linear_before_reset;

  static constexpr int64_t kVectors = 6;
  double* vector(int64_t index) const {
    return static_cast<double*>(op.args.scratch) + index * hidden;
  }

  /// The position of the step that runs after `count` others.
  int64_t step(int64_t count) const { return reverse ? length - 1 - count : count; }
  Line in(std::size_t index, int64_t t) const { return op.in(index).line({t, row, 0}, 2); }
  Line out(std::size_t index, int64_t t) const { return op.out(index).line({t, row, 0}, 2); }

  double* read_state(std::size_t input, int64_t into) const {
    for (int64_t j = 0; j < hidden; ++j) vector(into)[j] = op.in(input)[{row, j}].real();
    return vector(into);
  }
  void write_state(std::size_t output, const double* state) const {
    for (int64_t j = 0; j < hidden; ++j) op.out(output)[{row, j}].set(state[j]);
  }

  /// The product of `state` and one row of the weight.
  double product(const Array& weight, int64_t unit, const double* state) const {
    const Line line = weight.line({unit, 0}, 1);
    double total = 0;
    for (int64_t k = 0; k < hidden; ++k) total += state[k] * line[k].real();
    return total;
  }
  /// Adds to `dstate` what the gradient of that product gives.
  void pass_back(const Array& weight, int64_t unit, double dproduct, double* dstate) const {
    const Line line = weight.line({unit, 0}, 1);
    for (int64_t k = 0; k < hidden; ++k) dstate[k] += dproduct * line[k].real();
  }
};

void lstm(const Sequence& s) {
  const int64_t size = s.hidden;
  const Array weight = s.op.in(1);
  double* h = s.read_state(2, 0);
  double* c = s.read_state(3, 1);
  double* gates = s.vector(2);
  for (int64_t count = 0; count < s.length; ++count) {
    const int64_t t = s.step(count);
    for (int64_t j = 0; j < 4 * size; ++j) {
      const double sum = s.in(0, t)[j].real() + s.product(weight, j, h);
      gates[j] = j / size == 2 ? std::tanh(sum) : sigmoid(sum);
      s.out(3, t)[j].set(gates[j]);
    }
    for (int64_t j = 0; j < size; ++j) {
      c[j] = gates[size + j] * c[j] + gates[j] * gates[2 * size + j];
      h[j] = gates[3 * size + j] * std::tanh(c[j]);
      s.out(0, t)[j].set(h[j]);
      s.out(4, t)[j].set(c[j]);
    }
  }
  s.write_state(1, h);
  s.write_state(2, c);
}

void lstm_grad(const Sequence& s) {
  const int64_t size = s.hidden;
  const Array weight = s.op.in(5);
  double* dh = s.read_state(1, 0);
  double* dc = s.read_state(2, 1);
  double* dx = s.vector(2);
  for (int64_t count = s.length - 1; count >= 0; --count) {
    const int64_t t = s.step(count);
    const Line gates = s.in(3, t);
    const Line before = count == 0 ? s.op.in(6).line({s.row, 0}, 1) : s.in(4, s.step(count - 1));
    for (int64_t j = 0; j < size; ++j) {
      const double i = gates[j].real();
      const double f = gates[size + j].real();
      const double g = gates[2 * size + j].real();
      const double o = gates[3 * size + j].real();
      const double squashed = std::tanh(s.in(4, t)[j].real());
      const double dy = dh[j] + s.in(0, t)[j].real();
      const double dcell = dc[j] + dy * o * (1 - squashed * squashed);
      dx[j] = dcell * g * i * (1 - i);
      dx[size + j] = dcell * before[j].real() * f * (1 - f);
      dx[2 * size + j] = dcell * i * (1 - g * g);
      dx[3 * size + j] = dy * squashed * o * (1 - o);
      dc[j] = dcell * f;
      dh[j] = 0;
    }
    for (int64_t j = 0; j < 4 * size; ++j) {
      s.out(0, t)[j].set(dx[j]);
      s.pass_back(weight, j, dx[j], dh);
    }
  }
  s.write_state(1, dh);
  s.write_state(2, dc);
}

void gru(const Sequence& s) {
  const int64_t size = s.hidden;
  const Array weight = s.op.in(1);
  const auto linear = [&](int64_t unit, const double* state) {
    return s.product(weight, unit, state) + s.op.in(2)[{unit}].real();
  };
  double* h = s.read_state(3, 0);
  double* inner = s.vector(1);
  double* gates = s.vector(2);
  for (int64_t count = 0; count < s.length; ++count) {
    const int64_t t = s.step(count);
    const Line x = s.in(0, t);
    for (int64_t j = 0; j < 2 * size; ++j) gates[j] = sigmoid(x[j].real() + linear(j, h));
    for (int64_t j = 0; j < size; ++j)
      inner[j] = s.linear_before_reset ? linear(2 * size + j, h) : gates[j] * h[j];
    for (int64_t j = 0; j < size; ++j) {
      const int64_t unit = 2 * size + j;
      const double term = s.linear_before_reset ? gates[j] * inner[j] : linear(unit, inner);
      gates[unit] = std::tanh(x[unit].real() + term);
      h[j] = (1 - gates[size + j]) * gates[unit] + gates[size + j] * h[j];
      s.out(0, t)[j].set(h[j]);
      s.out(3, t)[j].set(inner[j]);
    }
    for (int64_t j = 0; j < 3 * size; ++j) s.out(2, t)[j].set(gates[j]);
  }
  s.write_state(1, h);
}

void gru_grad_step(const Sequence& s, int64_t t, double* dh) {
  const int64_t size = s.hidden;
  const Array weight = s.op.in(4);
  const Line gates = s.in(2, t);
  const Line h = s.in(5, t);
  double* dinner = s.vector(1);
  double* dx = s.vector(2);
  for (int64_t j = 0; j < size; ++j) {
    const double z = gates[size + j].real();
    const double n = gates[2 * size + j].real();
    const double dy = dh[j] + s.in(0, t)[j].real();
    dx[size + j] = dy * (h[j].real() - n) * z * (1 - z);
    dx[2 * size + j] = dy * (1 - z) * (1 - n * n);
    dh[j] = dy * z;
    dinner[j] = 0;
  }
  for (int64_t j = 0; j < size; ++j) {
    const int64_t unit = 2 * size + j;
    const double dproduct = s.linear_before_reset ? dx[unit] * gates[j].real() : dx[unit];
    s.out(1, t)[unit].set(dproduct);
    s.pass_back(weight, unit, dproduct, s.linear_before_reset ? dh : dinner);
  }
  for (int64_t j = 0; j < size; ++j) {
    const double r = gates[j].real();
    const double dr =
        s.linear_before_reset ? dx[2 * size + j] * s.in(3, t)[j].real() : dinner[j] * h[j].real();
    dx[j] = dr * r * (1 - r);
    dh[j] += dinner[j] * r;
  }
  for (int64_t j = 0; j < 2 * size; ++j) {
    s.out(1, t)[j].set(dx[j]);
    s.pass_back(weight, j, dx[j], dh);
  }
  for (int64_t j = 0; j < 3 * size; ++j) s.out(0, t)[j].set(dx[j]);
}

void gru_grad(const Sequence& s) {
  double* dh = s.read_state(1, 0);
  for (int64_t count = s.length - 1; count >= 0; --count) gru_grad_step(s, s.step(count), dh);
  s.write_state(2, dh);
}

/// In all four ops, input 0 is [T, B, ...] and the lengths come last.
KernelRow row_for(const ir::OpDef& def, std::size_t state_output, void (*run)(const Sequence&)) {
  const auto lengths = static_cast<std::size_t>(def.min_inputs);
  return {&def, [=](const KernelRequest& request) {
            const Ints& shape = request.inputs[0].shape;
            const int64_t hidden = request.outputs[state_output].shape[1];
            const ir::Attrs& attrs = request.node.attrs;
            Kernel kernel = plain_kernel(request, [=](const Operands& op) {
              for (std::size_t i = 0; i < op.outputs.size(); ++i) {
                if (op.outputs[i].size() > 0)
                  std::memset(op.args.outputs[i], 0, op.outputs[i].bytes());
              }
              for (int64_t row = 0; row < shape[1]; ++row) {
                const int64_t length =
                    op.inputs.size() > lengths ? op.in(lengths)[{row}].integer() : shape[0];
                run({op, row, hidden, std::clamp<int64_t>(length, 0, shape[0]),
                     attrs.flag("reverse"), attrs.flag("linear_before_reset")});
              }
            });
            kernel.scratch_bytes = Sequence::kVectors * hidden * int64_t{sizeof(double)};
            return kernel;
          }};
}

}  // namespace

KernelRows recurrent_kernels() {
  return {row_for(ops::kLstm, 1, lstm), row_for(ops::kLstmGrad, 1, lstm_grad),
          row_for(ops::kGru, 1, gru), row_for(ops::kGruGrad, 2, gru_grad)};
}

}  // namespace oarlock::reference

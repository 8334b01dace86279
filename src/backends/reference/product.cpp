#include "backends/reference/kernel.h"
#include "base/quantization.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/quantized.h"

namespace oarlock::reference {
namespace {

Kernel prepare_matmul(const KernelRequest& request) {
  Kernel kernel = plain_kernel(request, [](const Operands& op) {
    const Array a = op.in(0);
    const Array b = op.in(1);
    const Array y = op.out();
    const std::int64_t rank = y.rank();
    for_each_index(y.shape(), [&](const Index& i) {
      Index row = i;
      Index column = i;
      row[rank - 1] = 0;
      column[rank - 2] = 0;
      y[i].set(dot(a.line(row, rank, a.rank() - 1), b.line(column, rank, b.rank() - 2),
                   a.shape().back()));
    });
  });
  kernel.flops = 2 * static_cast<double>(request.outputs[0].size()) *
                 static_cast<double>(request.inputs[0].shape.back());
  return kernel;
}

/// The three convolution ops sum the same products, and differ in which tensor receives the sums.
struct Convolution {
  explicit Convolution(const ir::Attrs& attrs)
      : strides(attrs.ints("strides")),
        dilations(attrs.ints("dilations")),
        pads(attrs.ints("pads_before")),
        groups(attrs.integer("groups")) {}

  /// Visits each output with each of its kernel's positions that is not on padding. The lines run
  /// over the input channels of the output's group, of which there are `w.size`.
  void for_each_tap(const Array& x, const Array& w, const Array& y,
                    FunctionRef<void(const Line& x, const Line& w, Element y)> visit) const {
    for_each_index(y.shape(), [&](const Index& out) {
      const std::int64_t first_channel = out[1] / (y.shape()[1] / groups) * w.shape()[1];
      const Element output = y[out];
      for (std::int64_t i = 0; i < w.shape()[2]; ++i) {
        const std::int64_t row = out[2] * strides[0] - pads[0] + i * dilations[0];
        for (std::int64_t j = 0; j < w.shape()[3]; ++j) {
          const std::int64_t column = out[3] * strides[1] - pads[1] + j * dilations[1];
          if (row < 0 || row >= x.shape()[2] || column < 0 || column >= x.shape()[3]) continue;
          visit(x.line({out[0], first_channel, row, column}, 1), w.line({out[1], 0, i, j}, 1),
                output);
        }
      }
    });
  }

  Ints strides;
  Ints dilations;
  Ints pads;
  std::int64_t groups;
};

void add_scaled(const Line& sums, const Line& terms, double scale, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) sums[i].add(terms[i].real() * scale);
}

Kernel with_flops(Kernel kernel, const TensorDesc& w, const TensorDesc& y) {
  kernel.flops =
      2 * static_cast<double>(y.size()) * static_cast<double>(w.shape[1] * w.shape[2] * w.shape[3]);
  return kernel;
}

Kernel prepare_conv(const KernelRequest& request) {
  const auto loop = [conv = Convolution(request.node.attrs)](const Operands& op) {
    const Array sums = op.out();
    if (op.inputs.size() > 2) {
      const Array bias = op.in(2);
      for_each_index(sums.shape(), [&](const Index& i) { sums[i].set(bias[{i[1]}]); });
    }
    conv.for_each_tap(op.in(0), op.in(1), sums,
                      [](const Line& x, const Line& w, Element y) { y.add(dot(x, w, w.size)); });
  };
  return with_flops(summing_kernel(request, loop), request.inputs[1], request.outputs[0]);
}

Kernel prepare_conv_grad_input(const KernelRequest& request) {
  const auto loop = [conv = Convolution(request.node.attrs)](const Operands& op) {
    conv.for_each_tap(op.out(), op.in(1), op.in(0), [](const Line& dx, const Line& w, Element dy) {
      add_scaled(dx, w, dy.real(), w.size);
    });
  };
  return with_flops(summing_kernel(request, loop), request.inputs[1], request.inputs[0]);
}

Kernel prepare_conv_grad_weight(const KernelRequest& request) {
  const auto loop = [conv = Convolution(request.node.attrs)](const Operands& op) {
    conv.for_each_tap(op.in(0), op.out(), op.in(1), [](const Line& x, const Line& dw, Element dy) {
      add_scaled(dw, x, dy.real(), dw.size);
    });
  };
  return with_flops(summing_kernel(request, loop), request.outputs[0], request.inputs[1]);
}

Kernel prepare_dequantize(const KernelRequest& request) {
  return plain_kernel(request, [](const Operands& op) {
    const Array blocks = op.in(0);
    const Array y = op.out();
    const std::int64_t last = y.rank() - 1;
    for_each_line(blocks.shape(), last + 1, [&](const Index& start) {
      const Line bytes = blocks.line(start, last + 1);
      std::array<std::uint8_t, block_bytes(Quantization::int8)> block{};
      for (std::int64_t i = 0; i < bytes.size; ++i) {
        block[i] = static_cast<std::uint8_t>(bytes[i].integer());
      }
      std::array<float, kBlockValues> values{};
      dequantize_line(block.data(), format_of_blocks(bytes.size), kBlockValues, values.data());
      Index place = start;
      place[last] *= kBlockValues;
      for (const float value : values) {
        if (place[last] < y.shape()[last]) y[place].set(double{value});
        ++place[last];
      }
    });
  });
}

}  // namespace

KernelRows product_kernels() {
  return {{&ops::kMatmul, prepare_matmul},
          {&ops::kDequantize, prepare_dequantize},
          {&ops::kConv, prepare_conv},
          {&ops::kConvGradInput, prepare_conv_grad_input},
          {&ops::kConvGradWeight, prepare_conv_grad_weight}};
}

}  // namespace oarlock::reference

// Fourier transforms, as products with their basis, and the windows that go with them.

#include <cmath>
#include <numbers>

#include "oarlock/ops.h"
#include "onnx/element_types.h"
#include "onnx/import/op.h"

namespace oarlock::onnx {
namespace {

/// From [..., length, 1 or 2] to [..., frequencies, 2]. The last axis holds real and imaginary
/// parts.
Variable spectrum(const Variable& signal, bool onesided) {
  constexpr std::int64_t kLongest = 8192;
  const std::int64_t length = fixed(signal.dim(-2), "the length of the transform");
  const std::int64_t parts = fixed(signal.dim(-1), "the size of the last axis");
  if (length < 1 || length > kLongest) fail("its length must lie in [1, {}]", kLongest);
  if (parts != 1 && parts != 2) fail("its last axis must have size 1 or 2");
  const std::int64_t frequencies = onesided ? length / 2 + 1 : length;
  const Tensor basis({length * parts, frequencies * 2});
  float* out = basis.span<float>().data();
  for (std::int64_t row = 0; row < length * parts; ++row) {
    for (std::int64_t k = 0; k < frequencies; ++k) {
      const double turns =
          static_cast<double>(row / parts * k % length) / static_cast<double>(length);
      // An imaginary part is a quarter turn ahead.
      const double angle = 2 * std::numbers::pi * ((row % parts == 0 ? 0 : 0.25) - turns);
      for (const double value : {std::cos(angle), std::sin(angle)}) {
        *out++ = std::abs(value) < 1e-12 ? 0 : static_cast<float>(value);
      }
    }
  }
  Shape shape = signal.shape();
  shape[shape.size() - 2] = frequencies;
  shape.back() = 2;
  return reshape(matmul(flatten(signal, -2), constant(basis)), shape);
}

Results convert_dft(const Op& op) {
  if (op.flag("inverse")) fail("the inverse transform is not supported");
  const std::int64_t axis = op.axis(op.has(2) ? fixed(op.size(2), "its axis")
                                              : op.integer("axis", op.mode.opset < 20 ? 1 : -2));
  Variable x = move_axis(op.input(0), axis, -2);
  if (op.has(1)) {
    Shape after(x.rank(), 0);
    after[x.rank() - 2] = max(op.size(1) - x.dim(-2), 0);
    x = split(pad(x, Shape(x.rank(), 0), after), {op.size(1), -1}, -2)[0];
  }
  return move_axis(spectrum(x, op.flag("onesided")), -2, axis);
}

Results convert_stft(const Op& op) {
  Variable signal = op.input(0);
  if (signal.rank() == 2) signal = unsqueeze(signal, {2});
  const Dim step = op.size(1);
  if (fixed(step, "its step") < 1) fail("its step must be at least 1");
  const Dim length = op.has(3) ? op.size(3) : (op.has(2) ? op.input(2).dim(0) : signal.dim(1));
  const Variable starts = unsqueeze(arange((signal.dim(1) - length) / step + 1) * step, {1});
  Variable frames = gather(signal, starts + arange(length), 1);
  if (op.has(2)) frames = frames * unsqueeze(op.input(2), {1});
  return spectrum(frames, op.flag("onesided", true));
}

Variable cosine_window(const Op& op, double middle, double first, double second) {
  const Dim size = op.size(0);
  // In doubles, since the terms cancel at the ends.
  const Variable angle = arange(size, float64) * (2 * std::numbers::pi) /
                         (op.flag("periodic", true) ? size : size - 1);
  return cast(middle - first * cos(angle) + second * cos(2 * angle),
              computed_dtype(op.integer("output_datatype", 1)));
}

}  // namespace

Rules signal_rules() {
  using O = const Op&;
  constexpr std::string_view kWindow = "output_datatype periodic";
  return {
      {"BlackmanWindow", [](O op) -> Results { return cosine_window(op, 0.42, 0.5, 0.08); },
       kWindow, kInputs<0>},
      {"DFT", convert_dft, "axis inverse onesided", kInputs<1, 2>,
       "Forward, over a fixed length up to 8,192"},
      {"HammingWindow", [](O op) -> Results { return cosine_window(op, 25.0 / 46, 21.0 / 46, 0); },
       kWindow, kInputs<0>},
      {"HannWindow", [](O op) -> Results { return cosine_window(op, 0.5, 0.5, 0); }, kWindow,
       kInputs<0>},
      {"STFT", convert_stft, "onesided", kInputs<1, 3>, "Frames of a fixed length up to 8,192"},
  };
}

}  // namespace oarlock::onnx

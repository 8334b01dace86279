// The loops over a block have a fixed length, so the compiler vectorises them. No floating sum is
// taken, since its bits would depend on the processor.
#include "base/quantization.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <type_traits>

#include "base/error.h"
#include "base/file_pages.h"
#include "base/ints.h"
#include "base/parallel.h"

namespace oarlock {
namespace {

using std::int32_t;
using std::int64_t;
using std::uint16_t;
using std::uint8_t;

using Block = std::array<float, kBlockValues>;
using FourInts = int32_t __attribute__((vector_size(16)));
using WholeNumbers = std::array<int32_t, kBlockValues>;

constexpr int64_t kHalfBlock = kBlockValues / 2;
// Beyond these, a scale would be infinite or zero in float16.
constexpr float kLargestValue = 4e6F;
constexpr float kSmallestValue = 1e-30F;

const float* all_float16_values() {
  static const Tensor values = [] {
    const Tensor all = Tensor::uninitialized({int64_t{1} << 16}, float16);
    auto* bits = static_cast<uint16_t*>(all.data());
    std::iota(bits, bits + all.size(), uint16_t{0});
    return all.converted(float32);
  }();
  static const auto* const data = static_cast<const float*>(values.data());
  return data;
}

Float16 write_scale(float scale, uint8_t* block) {
  const Float16 half(scale);
  std::memcpy(block, &half.bits, kBlockScaleBytes);
  return half;
}

/// NaN if there is one.
float largest_magnitude(const Block& values) {
  int32_t most = 0;
  for (const float value : values) most = std::max(most, std::bit_cast<int32_t>(value) & INT32_MAX);
  return std::bit_cast<float>(most);
}

/// Each value times `factor`, rounded half away from zero.
WholeNumbers rounded(const Block& values, float factor) {
  WholeNumbers numbers;
  for (int64_t i = 0; i < kBlockValues; ++i) {
    const auto halves = static_cast<int32_t>(values[i] * (2 * factor));
    numbers[i] = (halves + static_cast<int32_t>(halves > 0)) >> 1;
  }
  return numbers;
}

void encode_int8(const Block& values, float largest, uint8_t* block) {
  const float scale = largest / 127;
  write_scale(scale, block);
  const WholeNumbers codes = rounded(values, largest > kSmallestValue ? 1 / scale : 0);
  for (int64_t i = 0; i < kBlockValues; ++i) {
    block[kBlockScaleBytes + i] = static_cast<uint8_t>(codes[i]);
  }
}

/// Tries several scales for a block at once, with one lookup for each value.
class Int4Encoder {
 public:
  Int4Encoder() {
    for (int32_t step = -kSteps; step <= kSteps; ++step) {
      for (int trial = 0; trial < kTrials; ++trial) {
        const int32_t level = +kInt4Levels[nearest(step * kTargets[trial], kSteps)];
        terms_[step + kSteps][trial / 4][trial % 4] = step * level;
        terms_[step + kSteps][(kTrials + trial) / 4][trial % 4] = level * level;
      }
    }
    for (int32_t halves = -kMostHalves; halves <= kMostHalves; ++halves) {
      // The middle of the range that is truncated to this many halves.
      codes_[halves + kMostHalves] = nearest(2 * halves + std::clamp(halves, -1, 1), 4);
    }
  }

  void encode(const Block& values, float largest, uint8_t* block) const {
    const float scale =
        write_scale(largest > kSmallestValue ? best_scale(values, largest) : 0, block);
    const float factor = scale != 0 ? 2 / scale : 0;
    WholeNumbers halves;
    for (int64_t i = 0; i < kBlockValues; ++i) {
      const auto count = static_cast<int32_t>(values[i] * factor);
      halves[i] = std::min(std::max(count + kMostHalves, 0), 2 * kMostHalves);
    }
    for (int64_t i = 0; i < kHalfBlock; ++i) {
      block[kBlockScaleBytes + i] =
          static_cast<uint8_t>(codes_[halves[i]] + 16 * codes_[halves[i + kHalfBlock]]);
    }
  }

 private:
  static constexpr int kTrials = 8;
  /// Where each trial puts the value of largest magnitude: near the first level, or the last.
  static constexpr std::array<int32_t, kTrials> kTargets = {-111, -119, -127, -135,
                                                            -143, 97,   105,  113};
  /// The search sees a value as a whole number of steps, of which the largest has so many.
  static constexpr int32_t kSteps = 128;
  static constexpr int32_t kMostHalves = 255;

  /// For each trial a value times its level, and then for each the level's square.
  using Terms = std::array<FourInts, kTrials / 2>;

  static uint8_t nearest(int32_t numerator, int32_t denominator) {
    const auto distance = [&](int32_t level) { return std::abs(level * denominator - numerator); };
    return static_cast<uint8_t>(std::ranges::min_element(kInt4Levels, {}, distance) -
                                kInt4Levels.begin());
  }

  // Each trial picks levels, and least squares gives their scale and the error that is left.
  float best_scale(const Block& values, float largest) const {
    int32_t positives = 0;
    for (const float value : values) positives += static_cast<int32_t>(value == largest);
    const float step_size = (positives > 0 ? largest : -largest) / kSteps;
    Terms sums{};
    for (const int32_t step : rounded(values, 1 / step_size)) {
      const Terms& terms = terms_[step + kSteps];
      for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += terms[i];
    }
    std::array<float, kTrials> scales;
    std::array<float, kTrials> explained;
    const auto sum_at = [&](int term) -> int32_t { return sums[term / 4][term % 4]; };
    for (int trial = 0; trial < kTrials; ++trial) {
      const auto products = static_cast<float>(sum_at(trial));
      scales[trial] = products / static_cast<float>(sum_at(kTrials + trial));
      explained[trial] = scales[trial] * products;
    }
    return step_size * scales[std::ranges::max_element(explained) - explained.begin()];
  }

  alignas(sizeof(Terms)) std::array<Terms, 2 * kSteps + 1> terms_{};
  std::array<uint8_t, 2 * kMostHalves + 1> codes_{};
};

template <class T>
Block read_block(const T* from, int64_t stride, int64_t count, const float* float16_values) {
  const auto widen = [&](T value) {
    if constexpr (std::is_same_v<T, BFloat16>) {
      return std::bit_cast<float>(std::uint32_t{value.bits} << 16U);
    } else if constexpr (std::is_same_v<T, Float16>) {
      return float16_values[value.bits];
    } else {
      return value;
    }
  };
  std::array<T, kBlockValues> stored;
  if (stride == 1 && count == kBlockValues) {
    std::memcpy(stored.data(), from, sizeof stored);
  } else {
    for (int64_t i = 0; i < kBlockValues; ++i) stored[i] = i < count ? from[i * stride] : T{};
  }
  Block values;
  for (int64_t i = 0; i < kBlockValues; ++i) values[i] = widen(stored[i]);
  return values;
}

/// Encodes the blocks that begin in `rows`. Returns false if a value is out of range.
template <class T>
bool encode_rows(const Tensor& matrix, int64_t axis, Range rows, const Tensor& blocks) {
  static const Int4Encoder int4;
  const float* float16_values = all_float16_values();
  const auto* source = static_cast<const T*>(matrix.data());
  auto* target = static_cast<uint8_t*>(blocks.data());
  const int64_t columns = matrix.shape()[1];
  const int64_t length = matrix.shape()[axis];
  const int64_t line_blocks = blocks.shape()[1];
  const int64_t bytes = blocks.shape()[2];
  const bool is_int8 = format_of_blocks(bytes) == Quantization::int8;
  const int64_t down = axis == 0 ? kBlockValues : 1;
  const int64_t across = kBlockValues / down;
  const int64_t stride = axis == 0 ? columns : 1;
  for (int64_t row = rows.begin; row < rows.end; row += down) {
    for (int64_t column = 0; column < columns; column += across) {
      const auto [line, first] = axis == 0 ? std::pair(column, row) : std::pair(row, column);
      const Block values = read_block(source + row * columns + column, stride,
                                      std::min(kBlockValues, length - first), float16_values);
      const float largest = largest_magnitude(values);
      if (!(largest <= kLargestValue)) return false;
      uint8_t* block = target + (line * line_blocks + first / kBlockValues) * bytes;
      if (is_int8) {
        encode_int8(values, largest, block);
      } else {
        int4.encode(values, largest, block);
      }
    }
  }
  return true;
}

}  // namespace

std::array<int64_t, 3> quantized_sizes(const Ints& matrix, Quantization format, int64_t axis) {
  return {matrix[1 - axis], ceil_div(matrix[axis], kBlockValues), block_bytes(format)};
}

Tensor quantized(const Tensor& matrix, Quantization format, int64_t axis) {
  const Tensor source = is_half(matrix.dtype()) ? matrix : matrix.converted(float32);
  const auto sizes = quantized_sizes(source.shape(), format, axis);
  const Tensor blocks = Tensor::uninitialized({sizes.begin(), sizes.end()}, uint8);
  if (source.size() == 0) return blocks;
  auto* encode = encode_rows<float>;
  if (source.dtype() == bfloat16) encode = encode_rows<BFloat16>;
  if (source.dtype() == float16) encode = encode_rows<Float16>;
  all_float16_values();  // It allocates, which a task may not.

  constexpr int64_t kSlabBytes = int64_t{16} << 20;
  const int64_t rows = source.shape()[0];
  const int64_t row_bytes = static_cast<int64_t>(source.bytes()) / rows;
  const int64_t slab_rows = round_up(ceil_div(kSlabBytes, row_bytes), kBlockValues);
  const int tasks = threads_for(source.size(), default_thread_count());
  for (int64_t first = 0; first < rows; first += slab_rows) {
    const int64_t end = std::min(first + slab_rows, rows);
    std::atomic<bool> in_range = true;
    parallel_for(ceil_div(end - first, kBlockValues), tasks, [&](Range bands, int) {
      const Range own{first + bands.begin * kBlockValues,
                      std::min(first + bands.end * kBlockValues, end)};
      if (!encode(source, axis, own, blocks)) in_range = false;
    });
    if (!in_range) fail("it holds NaN, infinity or a magnitude over {:.0f}", kLargestValue);
    release_file_pages(static_cast<const char*>(source.data()) + first * row_bytes,
                       (end - first) * row_bytes);
  }
  // Reading a page maps its neighbours too, which may lie in the slab before.
  if (rows > slab_rows) release_file_pages(source.data(), source.bytes());
  return blocks;
}

void dequantize_line(const uint8_t* line, Quantization format, int64_t count, float* to,
                     int64_t stride) {
  for (int64_t first = 0; first < count; first += kBlockValues, line += block_bytes(format)) {
    Float16 half{};
    std::memcpy(&half.bits, line, kBlockScaleBytes);
    const float scale = half;
    const uint8_t* codes = line + kBlockScaleBytes;
    for (int64_t i = 0; i < std::min(kBlockValues, count - first); ++i) {
      const std::int8_t level =
          format == Quantization::int8
              ? static_cast<std::int8_t>(codes[i])
              : kInt4Levels[i < kHalfBlock ? codes[i] % 16 : codes[i - kHalfBlock] / 16];
      to[(first + i) * stride] = scale * static_cast<float>(level);
    }
  }
}

Tensor dequantized(const Tensor& blocks, const Ints& shape, int64_t axis) {
  const Tensor matrix = Tensor::uninitialized(shape, float32);
  const auto* from = static_cast<const uint8_t*>(blocks.data());
  const int64_t line_bytes = blocks.shape()[1] * blocks.shape()[2];
  const Ints strides = {shape[1], 1};
  for (int64_t line = 0; line < blocks.shape()[0]; ++line) {
    dequantize_line(from + line * line_bytes, format_of_blocks(blocks.shape()[2]), shape[axis],
                    matrix.span<float>().data() + line * strides[1 - axis], strides[axis]);
  }
  return matrix;
}

}  // namespace oarlock

#include "backends/cpu/kernels/dequantize.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/dequantize.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include <hwy/highway.h>

#include "backends/cpu/kernels/widen-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;
using std::uint8_t;

template <class Block>
HWY_INLINE void decode_block(const uint8_t* from, float* to) {
  const Block block = Block::at(from);
  Floats values[kBlockVectors];
  OARLOCK_UNROLL for (int i = 0; i < kBlockVectors; ++i) values[i] = block.vector(i);
  OARLOCK_UNROLL for (int i = 0; i < kBlockVectors; ++i) store(values[i], to + i * kLanes);
}

template <class Block>
HWY_NOINLINE void decode_part(const uint8_t* from, int64_t first, int64_t count, float* to) {
  HWY_ALIGN float values[kBlockValues];
  decode_block<Block>(from, values);
  for (int64_t i = 0; i < count; i += kLanes) {
    store(load(values + first + i, count - i), to + i, count - i);
  }
}

template <class Block>
void decode_rows(Factor blocks, int64_t rows, int64_t columns, float* to, int64_t stride) {
  const int64_t row_bytes = blocks.bytes_of(blocks.row_stride);
  const int64_t head = std::min((kBlockValues - blocks.skipped) % kBlockValues, columns);
  for (int64_t row = 0; row < rows; ++row, to += stride) {
    const uint8_t* from = static_cast<const uint8_t*>(blocks.data) + row * row_bytes;
    if (head > 0) {
      decode_part<Block>(from, blocks.skipped, head, to);
      from += Block::kBytes;
    }
    int64_t done = head;
    for (; done + kBlockValues <= columns; done += kBlockValues, from += Block::kBytes) {
      decode_block<Block>(from, to + done);
    }
    if (done < columns) decode_part<Block>(from, 0, columns - done, to + done);
  }
}

void dequantize_simd(Factor blocks, int64_t rows, int64_t columns, float* to, int64_t stride) {
  const bool is_int8 = blocks.quantization == Quantization::int8;
  (is_int8 ? decode_rows<Int8Block> : decode_rows<Int4Block>)(blocks, rows, columns, to, stride);
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

HWY_EXPORT(dequantize_simd);

void dequantize_rows(Factor blocks, std::int64_t rows, std::int64_t columns, float* to,
                     std::int64_t stride) {
  HWY_DYNAMIC_DISPATCH(dequantize_simd)(blocks, rows, columns, to, stride);
}

}  // namespace oarlock::cpu
#endif

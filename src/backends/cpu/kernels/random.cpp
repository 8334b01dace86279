#include "backends/cpu/kernels/random.h"

#include <algorithm>

#include "base/ints.h"
#include "base/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/random.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

constexpr std::int64_t kWordsPerBlock = 4;

#if HWY_TARGET == HWY_SCALAR

void philox_blocks(RandomKey key, std::uint64_t first, std::int64_t count, std::uint32_t* words) {
  for (std::int64_t i = 0; i < count; ++i) {
    std::ranges::copy(philox(key, first + i), words + i * kWordsPerBlock);
  }
}

#else

// A block has a 64-bit lane in each of four vectors. Its words lie in the low halves, which are all
// that the widening multiply reads, so the high halves may hold anything.
using WordTag = hn::RebindToUnsigned<FloatTag>;
using BlockTag = hn::Repartition<std::uint64_t, FloatTag>;
using Blocks = hn::Vec<BlockTag>;

HWY_INLINE Blocks times(Blocks words, std::uint32_t multiplier) {
  return hn::MulEven(hn::BitCast(WordTag(), words), hn::Set(WordTag(), multiplier));
}

HWY_INLINE void philox_round(Blocks& w0, Blocks& w1, Blocks& w2, Blocks& w3,
                             const std::uint64_t* keys) {
  const Blocks first = times(w0, kPhiloxMultiplier0);
  const Blocks second = times(w2, kPhiloxMultiplier1);
  w0 = hn::Xor(hn::ShiftRight<32>(second), hn::Xor(w1, hn::Set(BlockTag(), keys[0])));
  w2 = hn::Xor(hn::ShiftRight<32>(first), hn::Xor(w3, hn::Set(BlockTag(), keys[1])));
  w1 = second;
  w3 = first;
}

HWY_INLINE Blocks paired(Blocks low, Blocks high) {
  return hn::BitCast(BlockTag(), hn::OddEven(hn::BitCast(WordTag(), hn::ShiftLeft<32>(high)),
                                             hn::BitCast(WordTag(), low)));
}

HWY_INLINE void store_blocks(Blocks w0, Blocks w1, Blocks w2, Blocks w3, std::uint32_t* words) {
  hn::StoreInterleaved2(paired(w0, w1), paired(w2, w3), BlockTag(),
                        static_cast<std::uint64_t*>(static_cast<void*>(words)));
}

/// Writes `count` blocks, rounded up to a multiple of lanes().
void philox_blocks(RandomKey key, std::uint64_t first, std::int64_t count, std::uint32_t* words) {
  std::uint64_t keys[kPhiloxRounds][2];
  for (std::uint64_t round = 0; round < kPhiloxRounds; ++round) {
    keys[round][0] = key.seed + round * kPhiloxWeyl0;
    keys[round][1] = (key.seed >> 32U) + round * kPhiloxWeyl1;
  }
  const BlockTag tag;
  const std::int64_t half = lanes() / 2;
  // Two sets of blocks at a time, to hide the multiplier's latency.
  for (std::int64_t i = 0; i < count; i += lanes()) {
    Blocks a0 = hn::Add(hn::Iota(tag, 0), hn::Set(tag, first + i));
    Blocks b0 = hn::Add(a0, hn::Set(tag, half));
    Blocks a1 = hn::ShiftRight<32>(a0);
    Blocks b1 = hn::ShiftRight<32>(b0);
    Blocks a2 = hn::Set(tag, key.stream);
    Blocks b2 = a2;
    Blocks a3 = hn::Set(tag, key.step);
    Blocks b3 = a3;
    for (const auto& round_keys : keys) {
      philox_round(a0, a1, a2, a3, round_keys);
      philox_round(b0, b1, b2, b3, round_keys);
    }
    store_blocks(a0, a1, a2, a3, words + i * kWordsPerBlock);
    store_blocks(b0, b1, b2, b3, words + (i + half) * kWordsPerBlock);
  }
}

#endif

/// Calls `use(i, part, draws)` for each vector of the draws of elements `first + i`.
template <class Use>
HWY_INLINE void for_each_draw(RandomKey key, std::uint64_t first, Range range, Use use) {
  constexpr std::int64_t kChunk = 1024;
  HWY_ALIGN std::uint32_t words[kChunk + 2 * kWordsPerBlock * hn::MaxLanes(FloatTag())];
  for (std::int64_t start = range.begin; start < range.end; start += kChunk) {
    const std::int64_t count = std::min(kChunk, range.end - start);
    const auto skipped = static_cast<std::int64_t>((first + start) % kWordsPerBlock);
    philox_blocks(key, (first + start) / kWordsPerBlock, ceil_div(skipped + count, kWordsPerBlock),
                  words);
    for_each_vector(count, [&](std::int64_t i, auto part) HWY_ATTR {
      const Int32s steps = hn::BitCast(IntTag(), hn::ShiftRight<8>(part.load(words + skipped + i)));
      use(start + i, part, hn::Mul(hn::ConvertTo(FloatTag(), steps), splat(1 / kUniformSteps)));
    });
  }
}

void fill_range(RandomKey key, std::uint64_t first, Range range, float* out) {
  for_each_draw(key, first, range, [out](std::int64_t i, auto part, Floats draws) HWY_ATTR {
    part.store(draws, out + i);
  });
}

void drop_range(const Dropout& op, std::uint64_t first, Range range, const float* x, float* y) {
  const Floats threshold = splat(keep_threshold(op.rate));
  const Floats scale = splat(static_cast<float>(op.rate < 1 ? 1 / (1 - op.rate) : 0));
  for_each_draw(op.key, first, range, [=](std::int64_t i, auto part, Floats draws) HWY_ATTR {
    part.store(hn::IfThenElseZero(hn::Ge(draws, threshold), hn::Mul(part.load(x + i), scale)),
               y + i);
  });
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

namespace {

HWY_EXPORT(fill_range);
HWY_EXPORT(drop_range);

// A draw costs as much as sweeping this many floats.
constexpr std::int64_t kDrawCost = 4;

}  // namespace

void fill_uniform(RandomKey key, std::uint64_t first, std::int64_t count, float* out, int threads) {
  parallel_for(count, threads_for(kDrawCost * count, threads),
               [&](Range range, int) { HWY_DYNAMIC_DISPATCH(fill_range)(key, first, range, out); });
}

void dropout(const Dropout& op, std::uint64_t first, std::int64_t count, const float* x, float* y,
             int threads) {
  parallel_for(count, threads_for(kDrawCost * count, threads), [&](Range range, int) {
    HWY_DYNAMIC_DISPATCH(drop_range)(op, op.origin + first, range, x, y);
  });
}

}  // namespace oarlock::cpu
#endif

// Loads of weights in each of their formats, as float32 vectors.
#if defined(OARLOCK_WIDEN_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_WIDEN_INL_H
#undef OARLOCK_WIDEN_INL_H
#else
#define OARLOCK_WIDEN_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

#include "backends/cpu/kernels/factor.h"
#include "backends/cpu/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {

using ShortTag = hn::Rebind<std::uint16_t, FloatTag>;

// float16's exponent bias is 15, and float32's 127.
inline constexpr int kRebias = (127 - 15) << 23;

HWY_INLINE Int32s ints(int x) { return hn::Set(IntTag(), x); }
HWY_INLINE Int32s bits_of(Floats x) { return hn::BitCast(IntTag(), x); }
HWY_INLINE Floats floats_of(Int32s bits) { return hn::BitCast(FloatTag(), bits); }

template <DType kDtype>
HWY_INLINE Floats widen(hn::Vec<ShortTag> halves) {
  if constexpr (kDtype == bfloat16) {
    return floats_of(hn::ShiftLeft<16>(hn::PromoteTo(IntTag(), halves)));
  } else {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !defined(HWY_DISABLE_F16C)
    return hn::PromoteTo(kTag, hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>(), halves));
#else
    // Without an instruction for it, Highway loses infinities and NaN.
    const Int32s bits = hn::PromoteTo(IntTag(), halves);
    const Int32s size = hn::And(bits, ints(0x7FFF));
    const Int32s rebias =
        hn::IfThenElse(hn::Lt(size, ints(0x7C00)), ints(kRebias), ints(2 * kRebias));
    const Int32s normal = hn::Add(hn::ShiftLeft<13>(size), rebias);
    const Floats subnormal = hn::Mul(hn::ConvertTo(FloatTag(), size), splat(0x1p-24F));
    return floats_of(hn::Or(hn::ShiftLeft<16>(hn::Xor(bits, size)),
                            hn::IfThenElse(hn::Lt(size, ints(0x400)), bits_of(subnormal), normal)));
#endif
  }
}

// Each of these types reads `kBlockValues` neighbouring values, which take `kBytes`. Its
// `vector(i)` gives those from i * kLanes on.
inline constexpr int kBlockVectors = kBlockValues / kLanes;

struct FloatBlock {
  static constexpr std::int64_t kBytes = kBlockValues * 4;
  const std::uint8_t* data;

  static HWY_INLINE FloatBlock at(const std::uint8_t* data) { return {data}; }
  HWY_INLINE Floats vector(int i) const {
    return load(reinterpret_cast<const float*>(data) + i * kLanes);
  }
};

template <DType kDtype>
struct HalfBlock {
  static constexpr std::int64_t kBytes = kBlockValues * 2;
  const std::uint8_t* data;

  static HWY_INLINE HalfBlock at(const std::uint8_t* data) { return {data}; }
  HWY_INLINE Floats vector(int i) const {
    return widen<kDtype>(
        hn::LoadU(ShortTag(), reinterpret_cast<const std::uint16_t*>(data) + i * kLanes));
  }
};

HWY_INLINE Floats scale_of(const std::uint8_t* block) {
  std::uint16_t bits = 0;
  std::memcpy(&bits, block, kBlockScaleBytes);
  return widen<float16>(hn::Set(ShortTag(), bits));
}

using LevelTag = hn::Rebind<std::int8_t, FloatTag>;

HWY_INLINE Floats scaled(hn::Vec<LevelTag> levels, Floats scale) {
  return hn::Mul(hn::ConvertTo(kTag, hn::PromoteTo(IntTag(), levels)), scale);
}

struct Int8Block {
  static constexpr std::int64_t kBytes = block_bytes(Quantization::int8);
  Floats scale;
  const std::int8_t* codes;

  static HWY_INLINE Int8Block at(const std::uint8_t* data) {
    return {scale_of(data), reinterpret_cast<const std::int8_t*>(data + kBlockScaleBytes)};
  }
  HWY_INLINE Floats vector(int i) const {
    return scaled(hn::LoadU(LevelTag(), codes + i * kLanes), scale);
  }
};

struct Int4Block {
  static constexpr std::int64_t kBytes = block_bytes(Quantization::int4);
  static constexpr std::int64_t kLevels = kInt4Levels.size();
  Floats scale;
  const std::uint8_t* codes;

  static HWY_INLINE Int4Block at(const std::uint8_t* data) {
    return {scale_of(data), data + kBlockScaleBytes};
  }
  HWY_INLINE Floats vector(int i) const {
    const bool is_high = i * kLanes >= kBlockValues / 2;
    const std::uint8_t* first = codes + i * kLanes % (kBlockValues / 2);
#if HWY_TARGET == HWY_SCALAR
    return scaled(hn::Set(LevelTag(), kInt4Levels[is_high ? *first / 16 : *first % 16]), scale);
#else
    const hn::Rebind<std::uint8_t, FloatTag> tag;
    const auto bytes = hn::LoadU(tag, first);
    if constexpr (kLanes == kLevels) {  // One vector holds all the scaled levels.
      const Int32s pairs = hn::PromoteTo(IntTag(), bytes);
      const Int32s picks = is_high ? hn::ShiftRight<4>(pairs) : hn::And(pairs, ints(15));
      return hn::TableLookupLanes(scaled(hn::LoadU(LevelTag(), kInt4Levels.data()), scale),
                                  hn::IndicesFromVec(kTag, picks));
    } else {
      const auto picks = is_high ? hn::ShiftRight<4>(bytes) : hn::And(bytes, hn::Set(tag, 15));
      const auto levels = hn::LoadU(hn::FixedTag<std::int8_t, kLevels>(), kInt4Levels.data());
      return scaled(hn::TableLookupBytes(levels, hn::BitCast(LevelTag(), picks)), scale);
    }
#endif
  }
};

}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

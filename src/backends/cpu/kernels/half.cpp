// Highway's own conversions truncate on some targets, and lose infinities and NaN on others.
#include "backends/cpu/kernels/half.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/half.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include <hwy/highway.h>

#include "backends/cpu/kernels/widen-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;
using std::uint16_t;

constexpr int kFloatInfinity = 0x7F800000;

template <int kDropped>
HWY_INLINE Int32s shift_to_nearest_even(Int32s bits) {
  const Int32s odd = hn::And(hn::ShiftRight<kDropped>(bits), ints(1));
  return hn::ShiftRight<kDropped>(hn::Add(hn::Add(bits, odd), ints((1 << (kDropped - 1)) - 1)));
}

template <DType kDtype>
HWY_INLINE Int32s narrow(Floats x) {
  const Int32s sign = hn::And(hn::ShiftRight<16>(bits_of(x)), ints(0x8000));
  const Int32s any = hn::And(bits_of(x), ints(0x7FFFFFFF));
  const auto is_nan = hn::Gt(any, ints(kFloatInfinity));
  const Int32s size = hn::Min(any, ints(kFloatInfinity));
  if constexpr (kDtype == bfloat16) {
    return hn::Or(sign, hn::IfThenElse(is_nan, ints(0x7FC0), shift_to_nearest_even<16>(size)));
  } else {
    const Int32s normal = shift_to_nearest_even<13>(hn::Sub(size, ints(kRebias)));
    // The last place of 0.5 is worth 2^-24, as that of a subnormal is, so this sum rounds one.
    const Floats half = splat(0.5F);
    const Int32s subnormal = hn::Sub(bits_of(hn::Add(floats_of(size), half)), bits_of(half));
    const Int32s finite = hn::IfThenElse(hn::Lt(size, bits_of(splat(0x1p-14F))), subnormal, normal);
    return hn::Or(sign, hn::IfThenElse(is_nan, ints(0x7E00), hn::Min(finite, ints(0x7C00))));
  }
}

template <DType kDtype>
HWY_INLINE void convert_vector(const float* from, uint16_t* to) {
  hn::StoreU(hn::DemoteTo(ShortTag(), narrow<kDtype>(load(from))), ShortTag(), to);
}

template <DType kDtype>
HWY_INLINE void convert_vector(const uint16_t* from, float* to) {
  store(widen<kDtype>(hn::LoadU(ShortTag(), from)), to);
}

template <DType kDtype>
HWY_INLINE void convert_vector(const float* from, float* to) {
  store(widen<kDtype>(hn::DemoteTo(ShortTag(), narrow<kDtype>(load(from)))), to);
}

template <DType kDtype, class From, class To>
void convert_as(const From* from, To* to, int64_t count) {
  int64_t i = 0;
  for (; i + lanes() <= count; i += lanes()) convert_vector<kDtype>(from + i, to + i);
  if (i == count) return;
  From tail[hn::MaxLanes(FloatTag())] = {};
  To converted[hn::MaxLanes(FloatTag())];
  const int64_t rest = std::min(count - i, lanes());
  std::copy_n(from + i, rest, tail);
  convert_vector<kDtype>(tail, converted);
  std::copy_n(converted, rest, to + i);
}

template <class From, class To>
void convert_run(DType dtype, const From* from, To* to, int64_t count) {
  if (dtype == bfloat16) return convert_as<bfloat16>(from, to, count);
  convert_as<float16>(from, to, count);
}

void narrow_simd(DType dtype, const float* from, void* to, int64_t count) {
  convert_run(dtype, from, static_cast<uint16_t*>(to), count);
}

HWY_FLATTEN void widen_simd(DType dtype, const void* from, int64_t from_stride, float* to,
                            int64_t to_stride, int64_t runs, int64_t length) {
  for (int64_t run = 0; run < runs; ++run) {
    convert_run(dtype, static_cast<const uint16_t*>(from) + run * from_stride, to + run * to_stride,
                length);
  }
}

void round_simd(DType dtype, const float* from, float* to, int64_t count) {
  convert_run(dtype, from, to, count);
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

HWY_EXPORT(narrow_simd);
HWY_EXPORT(widen_simd);
HWY_EXPORT(round_simd);

void convert(const float* from, BFloat16* to, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(narrow_simd)(bfloat16, from, to, count);
}

void convert(const float* from, Float16* to, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(narrow_simd)(float16, from, to, count);
}

void convert(const BFloat16* from, float* to, std::int64_t count) {
  widen_runs(bfloat16, from, 0, to, 0, 1, count);
}

void convert(const Float16* from, float* to, std::int64_t count) {
  widen_runs(float16, from, 0, to, 0, 1, count);
}

void widen_runs(DType dtype, const void* from, std::int64_t from_stride, float* to,
                std::int64_t to_stride, std::int64_t runs, std::int64_t length) {
  HWY_DYNAMIC_DISPATCH(widen_simd)(dtype, from, from_stride, to, to_stride, runs, length);
}

void round_to(DType dtype, const float* from, float* to, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(round_simd)(dtype, from, to, count);
}

}  // namespace oarlock::cpu
#endif

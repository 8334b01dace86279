// Vector types, and loops whose last vector touches nothing past the end of an operand.
// Highway includes this file once for each target, hence the toggling guard.
#if defined(OARLOCK_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_SIMD_INL_H
#undef OARLOCK_SIMD_INL_H
#else
#define OARLOCK_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <limits>

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using IntTag = hn::RebindToSigned<FloatTag>;
using Floats = hn::Vec<FloatTag>;
using Int32s = hn::Vec<IntTag>;

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE std::int64_t lanes() { return static_cast<std::int64_t>(hn::Lanes(FloatTag())); }
HWY_INLINE Floats splat(float x) { return hn::Set(FloatTag(), x); }
HWY_INLINE Floats zeros() { return hn::Zero(FloatTag()); }
HWY_INLINE float sum_of_lanes(Floats v) { return hn::GetLane(hn::SumOfLanes(FloatTag(), v)); }

// The x86 instructions give their second operand when either is NaN; other targets differ.
inline constexpr bool kMinMaxKeepSecond =
    HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128;

/// These three keep a NaN in `x`, but not one in a bound.
HWY_INLINE Floats at_least(Floats x, Floats low) {
  return kMinMaxKeepSecond ? hn::Max(low, x) : hn::IfThenElse(hn::Lt(x, low), low, x);
}
HWY_INLINE Floats at_most(Floats x, Floats high) {
  return kMinMaxKeepSecond ? hn::Min(high, x) : hn::IfThenElse(hn::Gt(x, high), high, x);
}
HWY_INLINE Floats clip(Floats x, Floats low, Floats high) {
  return at_most(at_least(x, low), high);
}

/// The gradient of `clip`, where `y` is its operand or its result.
HWY_INLINE Floats behind_clip(Floats dy, Floats y, Floats low, Floats high) {
  return hn::IfThenElseZero(hn::And(hn::Gt(y, low), hn::Lt(y, high)), dy);
}

/// Access to all the lanes of a vector, at any address. `T` is any type of four bytes.
struct Whole {
  template <class T>
  HWY_INLINE auto load(const T* from) const {
    return hn::LoadU(hn::Rebind<T, FloatTag>(), from);
  }
  template <class V, class T>
  HWY_INLINE void store(V v, T* to) const {
    hn::StoreU(v, hn::Rebind<T, FloatTag>(), to);
  }
  HWY_INLINE Floats padded(Floats v, float /*padding*/) const { return v; }
};

/// Access to the first `count` lanes only. The others load as zero.
struct Partial {
  std::int64_t count;

  template <class T>
  HWY_INLINE auto load(const T* from) const {
    const hn::Rebind<T, FloatTag> tag;
    if constexpr (kHasMaskedMoves) {
      return hn::MaskedLoad(first(tag), tag, from);
    } else {
      HWY_ALIGN T copy[hn::MaxLanes(FloatTag())] = {};
      std::copy_n(from, bounded_count(), copy);
      return hn::Load(tag, copy);
    }
  }
  template <class V, class T>
  HWY_INLINE void store(V v, T* to) const {
    const hn::Rebind<T, FloatTag> tag;
    if constexpr (kHasMaskedMoves) {
      hn::BlendedStore(v, first(tag), tag, to);
    } else {
      HWY_ALIGN T copy[hn::MaxLanes(FloatTag())];
      hn::Store(v, tag, copy);
      std::copy_n(copy, bounded_count(), to);
    }
  }
  /// `v` with `padding` in the lanes past the end, as a reduction needs.
  HWY_INLINE Floats padded(Floats v, float padding) const {
    return hn::IfThenElse(first(FloatTag()), v, splat(padding));
  }

 private:
  // Elsewhere Highway emulates them with a full load and a blend.
  static constexpr bool kHasMaskedMoves = HWY_TARGET == HWY_AVX2 || !HWY_MEM_OPS_MIGHT_FAULT;

  template <class Tag>
  HWY_INLINE hn::Mask<Tag> first(Tag tag) const {
    return hn::FirstN(tag, static_cast<std::size_t>(count));
  }
  HWY_INLINE std::int64_t bounded_count() const { return std::min(count, lanes()); }
};

HWY_INLINE Floats load(const float* from) { return Whole().load(from); }
HWY_INLINE void store(Floats v, float* to) { Whole().store(v, to); }

/// Loads from an optional operand.
template <class Part>
HWY_INLINE Floats load_or(Part part, const float* operand, std::int64_t i, float absent) {
  return operand != nullptr ? part.load(operand + i) : splat(absent);
}

/// Calls `body(i, part)` for each vector of [0, count), where `part` is a Whole or, for the tail,
/// a Partial. Mark the lambda HWY_ATTR.
template <class Body>
HWY_INLINE HWY_FLATTEN void for_each_vector(std::int64_t count, Body body) {
  std::int64_t i = 0;
  for (; i + lanes() <= count; i += lanes()) body(i, Whole());
  if constexpr (hn::MaxLanes(FloatTag()) > 1) {
    if (i < count) body(i, Partial{count - i});
  }
}

/// out[i] = function(in[i]...). `out` may be one of the inputs.
template <class Function, class... Inputs>
HWY_INLINE void map(std::int64_t count, float* out, Function function, const Inputs*... in) {
  for_each_vector(count, [=](std::int64_t i, auto part)
                             HWY_ATTR { part.store(function(part.load(in + i)...), out + i); });
}

/// The sum of the vectors `term(i, part)` over [0, count). Blocks are added up in double, so that
/// the error does not grow with the length.
template <class Term>
HWY_INLINE HWY_FLATTEN double sum_over(std::int64_t count, Term term) {
  const std::int64_t block = 128 * lanes();
  double total = 0;
  for (std::int64_t i = 0; i < count;) {
    const std::int64_t end = std::min(i + block, count);
    Floats even = zeros();
    Floats odd = zeros();
    for (; i + 2 * lanes() <= end; i += 2 * lanes()) {
      even = hn::Add(even, term(i, Whole()));
      odd = hn::Add(odd, term(i + lanes(), Whole()));
    }
    for_each_vector(end - i, [&](std::int64_t rest, auto part) HWY_ATTR {
      even = hn::Add(even, part.padded(term(i + rest, part), 0));
    });
    i = end;
    total += sum_of_lanes(hn::Add(even, odd));
  }
  return total;
}

inline double sum_of(const float* x, std::int64_t count) {
  return sum_over(count, [x](std::int64_t i, auto part) HWY_ATTR { return part.load(x + i); });
}

}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

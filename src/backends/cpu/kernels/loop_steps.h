#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "device/loop_program.h"

// The instructions of the loop interpreter. Each handles one tile. Floats, the 16-bit ones
// too, and bools (as 0 and 1) are computed in float registers, and all integers in int64 registers.
namespace oarlock::cpu {

inline constexpr std::int64_t kLargestTile = 8192;

struct Tile {
  /// The tile's address in each operand and register. A register's rows lie end to end.
  void* const* slots = nullptr;
  std::int64_t rows = 1;
  std::int64_t columns = 1;

  std::int64_t size() const { return rows * columns; }
};

/// The strides of a tile, in elements.
struct Pitch {
  std::int64_t row = 0;
  std::int64_t column = 1;

  bool is_packed(std::int64_t rows, std::int64_t columns) const {
    return (column == 1 || columns == 1) && (row == columns || rows == 1);
  }
};

/// Stands for the pitch of a register, which is the width of the tile at hand.
inline constexpr Pitch kRegisterPitch{.row = std::numeric_limits<std::int64_t>::min()};

struct Step {
  /// The result may lie on an argument.
  using Function = void (*)(const Step&, const Tile&);

  Function function = nullptr;
  int result = 0;
  std::array<int, 3> arguments{};
  float low = 0;
  float high = 0;
  /// Only a move reads with a pitch, and only a move or a reduction writes with one.
  Pitch from;
  Pitch to;
  /// A move into a register that nothing else writes: it need not repeat until its source moves.
  bool lasting = false;

  template <class T = float>
  const T* in(const Tile& tile, std::size_t index = 0) const {
    return static_cast<const T*>(tile.slots[arguments[index]]);
  }
  template <class T = float>
  T* out(const Tile& tile) const {
    return static_cast<T*>(tile.slots[result]);
  }
};

inline DType register_dtype(DType dtype) { return is_integer(dtype) ? int64 : float32; }

/// On float registers, for the SIMD target that is in force now. A cast copies.
Step::Function float_step(LoopOp op);
/// On int64 registers. Conditions are floats.
Step::Function integer_step(LoopOp op);
/// From a register of one dtype to a register of the other.
Step::Function cast_step(DType from, DType to);
/// Between memory and a register, or between two places of one dtype.
Step::Function move_step(DType from, DType to);

/// A reduction gathers in accumulators: doubles, or int64s for integers.
inline constexpr std::int64_t kAccumulatorBytes = 8;

struct Reducer {
  void (*clear)(void* accumulators, std::int64_t count) = nullptr;
  /// Takes in a register. A zero in the step's `to` marks an axis that is reduced.
  Step::Function gather = nullptr;
  void (*merge)(const void* others, void* accumulators, std::int64_t count) = nullptr;
  void (*finish)(const void* accumulators, void* output, std::int64_t count) = nullptr;
};

Reducer reducer_for(LoopReduce kind, DType dtype);
Step::Function float_reduction_step(LoopReduce kind);

template <LoopReduce kKind, class T>
constexpr T neutral_element() {
  using Limits = std::numeric_limits<T>;
  if (kKind == LoopReduce::sum) return 0;
  if (Limits::has_infinity)
    return kKind == LoopReduce::min ? Limits::infinity() : -Limits::infinity();
  return kKind == LoopReduce::min ? Limits::max() : Limits::lowest();
}

/// Integers wrap around, and NaN wins.
template <LoopReduce kKind, class T>
T combine(T a, T b) {
  if constexpr (kKind != LoopReduce::sum) {
    const bool keep = kKind == LoopReduce::max ? b <= a : b >= a;
    return keep || (std::is_floating_point_v<T> && std::isnan(a)) ? a : b;
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
  } else {
    return a + b;
  }
}

}  // namespace oarlock::cpu

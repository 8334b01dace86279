#pragma once

#include <cstdint>

// What a recurrent step does with its products, on `count` hidden units of one sequence. The names
// are those of ops/recurrent.h. Where an operand has a part for each gate, those are `stride`
// apart.
namespace oarlock::cpu {

/// A GRU that resets before its product takes two stages for each step, with a product between.
enum class RecurrentStage : std::uint8_t { lstm, gru, gru_first_half, gru_second_half };

struct CellForward {
  std::int64_t count = 0;
  std::int64_t stride = 0;
  const float* x = nullptr;
  const float* products = nullptr;
  const float* hidden = nullptr;
  /// May be `x`.
  float* gates = nullptr;
  /// An LSTM's `cells`, or a GRU's `inner`.
  float* kept = nullptr;
  float* y = nullptr;
  float* next_hidden = nullptr;
  /// Updated in place.
  float* cell = nullptr;
};

void run_cells(RecurrentStage stage, const CellForward& cells);

struct CellBackward {
  std::int64_t count = 0;
  std::int64_t stride = 0;
  const float* dy = nullptr;
  const float* gates = nullptr;
  const float* kept = nullptr;
  /// An LSTM's c, or a GRU's h.
  const float* previous = nullptr;
  const float* dinner = nullptr;
  /// May be `gates`.
  float* dx = nullptr;
  float* dproducts = nullptr;
  /// Both are updated in place. `dhidden` then lacks only what passes through the weight.
  float* dhidden = nullptr;
  float* dcell = nullptr;
};

void run_cells(RecurrentStage stage, const CellBackward& cells);

}  // namespace oarlock::cpu

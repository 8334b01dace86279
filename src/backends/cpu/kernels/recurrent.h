#pragma once

#include <cstdint>

// The ops of ops/recurrent.h, on row-major tensors.
namespace oarlock::cpu {

struct Recurrence {
  enum class Kind : std::uint8_t { lstm, gru, gru_reset_first };

  Kind kind = Kind::lstm;
  std::int64_t steps = 0;
  std::int64_t batch = 0;
  std::int64_t hidden = 0;
  bool reverse = false;
  /// Null if every sequence has all the steps.
  const std::int64_t* lengths = nullptr;
  const float* weight = nullptr;
  /// Whether `weight` is the result of `pack_recurrent_weight`. Forward only.
  bool is_packed = false;

  std::int64_t gates() const { return kind == Kind::lstm ? 4 : 3; }
};

/// What a kind lacks is null.
struct RecurrentForward {
  const float* x = nullptr;
  const float* bias = nullptr;
  const float* first_hidden = nullptr;
  const float* first_cell = nullptr;
  float* y = nullptr;
  float* last_hidden = nullptr;
  float* last_cell = nullptr;
  /// May be `x`.
  float* gates = nullptr;
  /// An LSTM's `cells`, or a GRU's `inner`.
  float* kept = nullptr;
};

struct RecurrentBackward {
  /// Only its last axis has to be dense.
  const float* dy = nullptr;
  std::int64_t dy_step_stride = 0;
  std::int64_t dy_row_stride = 0;
  const float* dlast_hidden = nullptr;
  const float* dlast_cell = nullptr;
  const float* gates = nullptr;
  const float* kept = nullptr;
  const float* first_cell = nullptr;
  const float* previous = nullptr;
  /// May be `gates`.
  float* dx = nullptr;
  float* dproducts = nullptr;
  float* dfirst_hidden = nullptr;
  float* dfirst_cell = nullptr;
};

/// Zero where the weight is best read as it lies.
std::int64_t packed_recurrent_weight_bytes(const Recurrence& op);
void pack_recurrent_weight(const Recurrence& op, float* packed);

/// Enough for either direction.
std::int64_t recurrent_scratch_bytes(const Recurrence& op);

void recurrent(const Recurrence& op, const RecurrentForward& data, void* scratch, int threads);
void recurrent_backward(const Recurrence& op, const RecurrentBackward& data, void* scratch,
                        int threads);

}  // namespace oarlock::cpu

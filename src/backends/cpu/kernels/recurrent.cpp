// A step is cut into blocks of sequences and hidden units. Each block multiplies by a piece of the
// weight that stays in cache, and then runs its cells. The cut changes no bit of the results.

#include "backends/cpu/kernels/recurrent.h"

#include <algorithm>

#include "backends/cpu/kernels/gemm_tiles.h"
#include "backends/cpu/kernels/recurrent_cells.h"
#include "base/ints.h"
#include "base/parallel.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;
using Kind = Recurrence::Kind;
using Stage = RecurrentStage;

constexpr int64_t kBytes = sizeof(float);
// This much of the weight stays in the second-level cache while a block's sequences pass it.
constexpr int64_t kBlockFloats = 49152;
constexpr int64_t kBlockRows = 16 * kTileRows;
// A thread needs this many multiply-adds to pay for a parallel region.
constexpr int64_t kWorkPerThread = 262144;

int64_t packed_gate_floats(const Recurrence& op) {
  return op.batch == 1 ? 0 : op.hidden * round_up(op.hidden, kWidestPanel);
}

/// The weight as one square matrix for each gate: transposed going forward, and as it is going
/// back.
class GateMatrices {
 public:
  GateMatrices(const Recurrence& op, bool forward)
      : op_(op), forward_(forward), packed_(op.is_packed ? op.weight : nullptr) {}

  void pack(float* to, int threads) {
    const int64_t each = packed_gate_floats(op_);
    if (packed_ != nullptr || each == 0) return;
    const auto tasks = static_cast<int>(std::min<int64_t>(threads_for(each, threads), op_.gates()));
    parallel_for(op_.gates(), tasks, [&](Range gates, int) {
      for (int64_t gate = gates.begin; gate < gates.end; ++gate)
        pack_panels(matrix(gate), op_.hidden, op_.hidden, to + gate * each);
    });
    packed_ = to;
  }

  /// Completes `product` with the columns `units` of one gate's matrix, and computes it.
  void multiply(Gemm product, int64_t gate, Range units, Region needed_next) const {
    product.n = units.size();
    product.k = op_.hidden;
    product.b = matrix(gate).from(0, units.begin);
    if (packed_ == nullptr) return multiply_row(product);
    const float* first = packed_ + gate * packed_gate_floats(op_) + units.begin * op_.hidden;
    multiply_panels(product, {first, panel_, panel_ * op_.hidden}, {needed_next});
  }

 private:
  MatrixView matrix(int64_t gate) const {
    const MatrixView rows{op_.weight + gate * op_.hidden * op_.hidden, op_.hidden, 1};
    return forward_ ? rows.transposed() : rows;
  }

  const Recurrence& op_;
  bool forward_;
  const float* packed_;
  int64_t panel_ = panel_width();
};

struct Block {
  Range rows;
  Range units;
};

/// Runs `body` on every block of each stage. A stage may read all units of the one before, but only
/// of the same sequences.
void for_each_block(const Recurrence& op, int64_t stages, int threads,
                    FunctionRef<void(int64_t stage, Block block)> body) {
  const int64_t widest =
      std::max<int64_t>(kBlockFloats / op.hidden / kWidestPanel, 1) * kWidestPanel;
  const auto run = [&](int64_t stage, Block share) {
    for (int64_t row = share.rows.begin; row < share.rows.end; row += kBlockRows) {
      for (int64_t unit = share.units.begin; unit < share.units.end; unit += widest) {
        body(stage, {{row, std::min(row + kBlockRows, share.rows.end)},
                     {unit, std::min(unit + widest, share.units.end)}});
      }
    }
  };
  const auto tasks_for = [&](int64_t work, int64_t most) {
    return static_cast<int>(std::clamp<int64_t>(std::min(work / kWorkPerThread, most), 1, threads));
  };
  // Fewer sequences than a tile take about as long, since they wait for the weight.
  const int64_t step_work = std::max<int64_t>(op.batch, 4) * op.gates() * op.hidden * op.hidden;
  const int64_t panels = ceil_div(op.hidden, kWidestPanel);
  const int by_units = tasks_for(step_work, panels);
  const int by_rows = tasks_for(step_work * op.steps, op.batch / 4);

  // Threads that share out the sequences never wait for each other, but each reads all the weight.
  const bool reading_is_cheap =
      op.gates() * op.hidden * op.hidden <= 2 * kBlockFloats || op.batch / by_rows >= 4 * kTileRows;
  if (by_units == 1 || by_rows > 2 * by_units || (by_rows >= by_units && reading_is_cheap)) {
    return parallel_for(op.batch, by_rows, [&](Range rows, int) {
      for (int64_t stage = 0; stage < stages; ++stage) run(stage, {rows, {0, op.hidden}});
    });
  }
  for (int64_t stage = 0; stage < stages; ++stage) {
    parallel_for(panels, by_units, [&](Range share, int) {
      const Range units{share.begin * kWidestPanel, std::min(share.end * kWidestPanel, op.hidden)};
      run(stage, {{0, op.batch}, units});
    });
  }
}

/// What both directions work out from the sizes.
class Steps {
 protected:
  Steps(const Recurrence& op, bool forward) : op_(op), matrices_(op, forward) {}

  /// The position of the step that runs after `count` others, going forward.
  int64_t position(int64_t count) const { return op_.reverse ? op_.steps - 1 - count : count; }

  bool runs(int64_t t, int64_t row) const {
    return t >= 0 && t < op_.steps && (op_.lengths == nullptr || t < op_.lengths[row]);
  }

  /// `rows` without those at either end that have no step `t`.
  Range running(int64_t t, Range rows) const {
    while (rows.size() > 0 && !runs(t, rows.begin)) ++rows.begin;
    while (rows.size() > 0 && !runs(t, rows.end - 1)) --rows.end;
    return rows;
  }

  // Offsets into [T, B, H] and [T, B, gates * H], and with a `t` of 0 into one step of each.
  int64_t state_at(int64_t t, int64_t row) const { return (t * op_.batch + row) * op_.hidden; }
  int64_t gates_at(int64_t t, int64_t row) const { return state_at(t, row) * op_.gates(); }

  void clear_gates(float* first, int64_t count) const {
    for (int64_t gate = 0; gate < op_.gates(); ++gate)
      std::fill_n(first + gate * op_.hidden, count, 0.0F);
  }

  /// The stage of a step's first or second half, in the order of going forward.
  Stage stage_of(int64_t half) const {
    if (halves_ == 2) return half == 0 ? Stage::gru_first_half : Stage::gru_second_half;
    return op_.kind == Kind::lstm ? Stage::lstm : Stage::gru;
  }

  /// The gates whose products that half takes.
  Range gates_of(int64_t half) const {
    if (halves_ == 1) return {0, op_.gates()};
    return half == 0 ? Range{0, 2} : Range{2, 3};
  }

  /// Packs the weight at the start of `scratch`, and returns the rest.
  float* pack(void* scratch, int threads) {
    auto* floats = static_cast<float*>(scratch);
    matrices_.pack(floats, threads);
    return floats + (op_.is_packed ? 0 : op_.gates() * packed_gate_floats(op_));
  }

  const Recurrence& op_;
  GateMatrices matrices_;
  int64_t halves_ = op_.kind == Kind::gru_reset_first ? 2 : 1;
  int64_t width_ = op_.gates() * op_.hidden;
  int64_t state_floats_ = op_.batch * op_.hidden;
};

class Forward : Steps {
 public:
  Forward(const Recurrence& op, const RecurrentForward& data) : Steps(op, true), data_(data) {}

  void run(void* scratch, int threads) {
    products_ = pack(scratch, threads);
    spare_hidden_ = products_ + op_.batch * width_;
    std::copy_n(data_.first_hidden, state_floats_, hidden_before(0));
    if (op_.kind == Kind::lstm) std::copy_n(data_.first_cell, state_floats_, data_.last_cell);
    for_each_block(op_, op_.steps * halves_, threads, [&](int64_t stage, Block block) {
      multiply(stage / halves_, stage % halves_, block);
      for (int64_t row = block.rows.begin; row < block.rows.end; ++row)
        finish(stage / halves_, stage % halves_, row, block.units);
    });
  }

 private:
  // Two buffers take turns, since other blocks still read the state that one replaces.
  float* hidden_before(int64_t count) const {
    return (op_.steps - count) % 2 == 0 ? data_.last_hidden : spare_hidden_;
  }

  void multiply(int64_t count, int64_t half, Block block) const {
    const int64_t t = position(count);
    const Range rows = running(t, block.rows);
    if (rows.size() == 0) return;
    const float* factor = half == 0 ? hidden_before(count) : data_.kept + state_at(t, 0);
    const Range gates = gates_of(half);
    for (int64_t gate = gates.begin; gate < gates.end; ++gate) {
      const int64_t column = gate * op_.hidden + block.units.begin;
      matrices_.multiply(
          {.m = rows.size(),
           .a = {factor + state_at(0, rows.begin), op_.hidden, 1},
           .c = products_ + gates_at(0, rows.begin) + column,
           .ldc = width_,
           .bias = data_.bias != nullptr ? data_.bias + column : nullptr},
          gate, block.units,
          {data_.x + gates_at(t, rows.begin) + column, block.units.size(), rows.size(), width_});
    }
  }

  void finish(int64_t count, int64_t half, int64_t row, Range units) const {
    const int64_t t = position(count);
    const int64_t state = state_at(0, row) + units.begin;
    const CellForward cells{.count = units.size(),
                            .stride = op_.hidden,
                            .x = data_.x + gates_at(t, row) + units.begin,
                            .products = products_ + gates_at(0, row) + units.begin,
                            .hidden = hidden_before(count) + state,
                            .gates = data_.gates + gates_at(t, row) + units.begin,
                            .kept = data_.kept + state_at(t, 0) + state,
                            .y = data_.y + state_at(t, 0) + state,
                            .next_hidden = hidden_before(count + 1) + state,
                            .cell = op_.kind == Kind::lstm ? data_.last_cell + state : nullptr};
    if (runs(t, row)) return run_cells(stage_of(half), cells);
    if (half > 0) return;
    clear_gates(cells.gates, cells.count);
    std::fill_n(cells.kept, cells.count, 0.0F);
    std::fill_n(cells.y, cells.count, 0.0F);
    std::copy_n(cells.hidden, cells.count, cells.next_hidden);
  }

  const RecurrentForward& data_;
  float* products_ = nullptr;
  float* spare_hidden_ = nullptr;
};

/// Each stage first passes back through the products of the one before it, and then runs its own
/// cells. The gradients of the first states hold those of the current ones meanwhile.
class Backward : Steps {
 public:
  Backward(const Recurrence& op, const RecurrentBackward& data) : Steps(op, false), data_(data) {}

  void run(void* scratch, int threads) {
    dinner_ = pack(scratch, threads);
    std::copy_n(data_.dlast_hidden, state_floats_, data_.dfirst_hidden);
    if (op_.kind == Kind::lstm) std::copy_n(data_.dlast_cell, state_floats_, data_.dfirst_cell);
    const int64_t stages = op_.steps * halves_;
    for_each_block(op_, stages + 1, threads, [&](int64_t done, Block block) {
      const int64_t later = stages - done;
      if (done > 0) multiply(later / halves_, later % halves_, block);
      if (later == 0) return;
      for (int64_t row = block.rows.begin; row < block.rows.end; ++row)
        finish((later - 1) / halves_, (later - 1) % halves_, row, block.units);
    });
  }

 private:
  void multiply(int64_t count, int64_t half, Block block) const {
    const int64_t t = position(count);
    const Range rows = running(t, block.rows);
    if (rows.size() == 0) return;
    const float* dproducts = op_.kind == Kind::lstm ? data_.dx : data_.dproducts;
    const float* next_gates = data_.gates + gates_at(position(std::max<int64_t>(count - 1, 0)), 0);
    float* sum = half == 0 ? data_.dfirst_hidden : dinner_;
    const Range gates = gates_of(half);
    for (int64_t gate = gates.begin; gate < gates.end; ++gate) {
      const int64_t part = gates_at(0, rows.begin) + gate * op_.hidden;
      matrices_.multiply(
          {.m = rows.size(),
           .a = {dproducts + gates_at(t, 0) + part, width_, 1},
           .c = sum + state_at(0, rows.begin) + block.units.begin,
           .ldc = op_.hidden,
           .accumulate = half == 0},
          gate, block.units,
          {next_gates + part + block.units.begin, block.units.size(), rows.size(), width_});
    }
  }

  const float* previous_state(int64_t count, int64_t row) const {
    if (op_.kind != Kind::lstm) return data_.previous + state_at(position(count), row);
    const int64_t t = position(count - 1);
    return runs(t, row) ? data_.kept + state_at(t, row) : data_.first_cell + state_at(0, row);
  }

  void finish(int64_t count, int64_t half, int64_t row, Range units) const {
    const int64_t t = position(count);
    const int64_t state = state_at(0, row) + units.begin;
    const int64_t gates = gates_at(t, row) + units.begin;
    const bool is_lstm = op_.kind == Kind::lstm;
    const CellBackward cells{
        .count = units.size(),
        .stride = op_.hidden,
        .dy = data_.dy + t * data_.dy_step_stride + row * data_.dy_row_stride + units.begin,
        .gates = data_.gates + gates,
        .kept = data_.kept + state_at(t, 0) + state,
        .previous = previous_state(count, row) + units.begin,
        .dinner = dinner_ + state,
        .dx = data_.dx + gates,
        .dproducts = is_lstm ? nullptr : data_.dproducts + gates,
        .dhidden = data_.dfirst_hidden + state,
        .dcell = is_lstm ? data_.dfirst_cell + state : nullptr};
    if (runs(t, row)) return run_cells(stage_of(half), cells);
    if (half + 1 < halves_) return;
    clear_gates(cells.dx, cells.count);
    if (!is_lstm) clear_gates(cells.dproducts, cells.count);
  }

  const RecurrentBackward& data_;
  float* dinner_ = nullptr;
};

}  // namespace

int64_t packed_recurrent_weight_bytes(const Recurrence& op) {
  return op.gates() * packed_gate_floats(op) * kBytes;
}

void pack_recurrent_weight(const Recurrence& op, float* packed) {
  GateMatrices(op, true).pack(packed, 1);
}

int64_t recurrent_scratch_bytes(const Recurrence& op) {
  const int64_t packed = op.is_packed ? 0 : packed_recurrent_weight_bytes(op);
  return packed + (op.gates() + 1) * op.batch * op.hidden * kBytes;
}

void recurrent(const Recurrence& op, const RecurrentForward& data, void* scratch, int threads) {
  Forward(op, data).run(scratch, threads);
}

void recurrent_backward(const Recurrence& op, const RecurrentBackward& data, void* scratch,
                        int threads) {
  Backward(op, data).run(scratch, threads);
}

}  // namespace oarlock::cpu

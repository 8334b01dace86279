#include "backends/cpu/kernels/loop.h"

#include <algorithm>
#include <cstddef>

#include "base/memory.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;
using Index = Loop::Index;

struct Box {
  Index start{};
  Index size{};
};

/// A box cut into pieces, which are numbered in row-major order.
class Grid {
 public:
  Grid(int rank, const Box& whole, const Index& piece)
      : rank_(rank), whole_(whole), piece_(piece) {}

  /// Calls `visit` for the pieces that fall to `task`.
  template <class Visit>
  void for_share(int task, int tasks, const Visit& visit) const {
    Box box = whole_;
    int64_t left = std::numeric_limits<int64_t>::max();
    if (tasks > 1) {
      const Range share = share_of(count(), task, tasks);
      left = share.size();
      int64_t number = share.begin;
      for (int axis = rank_ - 1; axis >= 0; number /= count(axis--)) {
        box.start[axis] += number % count(axis) * piece_[axis];
      }
    }
    for (; left > 0; --left) {
      for (int axis = 0; axis < rank_; ++axis) {
        box.size[axis] = std::min(piece_[axis], end(axis) - box.start[axis]);
      }
      visit(box);
      if (!advance(box.start)) return;
    }
  }

 private:
  int64_t end(int axis) const { return whole_.start[axis] + whole_.size[axis]; }
  int64_t count(int axis) const { return ceil_div(whole_.size[axis], piece_[axis]); }
  int64_t count() const {
    int64_t total = 1;
    for (int axis = 0; axis < rank_; ++axis) total *= count(axis);
    return total;
  }
  bool advance(Index& at) const {
    for (int axis = rank_ - 1; axis >= 0; --axis) {
      at[axis] += piece_[axis];
      if (at[axis] < end(axis)) return true;
      at[axis] = whole_.start[axis];
    }
    return false;
  }

  int rank_;
  const Box& whole_;
  const Index& piece_;
};

/// What a lasting step last put in its register.
struct Filling {
  const void* source = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;

  bool covers(const Filling& wanted) const {
    return source == wanted.source && wanted.rows <= rows &&
           (wanted.rows == 1 ? wanted.columns <= columns : wanted.columns == columns);
  }
};

/// Where the parts of one task's scratch begin. The slots come first.
struct ScratchLayout {
  explicit ScratchLayout(const Loop& loop)
      : fillings(bytes_of<void*>(loop.streams.size() + loop.register_offsets.size())),
        registers(fillings + bytes_of<Filling>(loop.register_offsets.size())),
        accumulators(registers + loop.register_bytes),
        reduction_bytes(round_up(loop.accumulator_count * kAccumulatorBytes, kAlignment)),
        end(accumulators + std::ssize(loop.reductions) * reduction_bytes) {}

  template <class T>
  static int64_t bytes_of(std::size_t count) {
    return round_up(static_cast<int64_t>(count * sizeof(T)), kAlignment);
  }

  int64_t fillings;
  int64_t registers;
  int64_t accumulators;
  int64_t reduction_bytes;
  int64_t end;
};

/// One task's view of a run.
class Worker {
 public:
  Worker(const Loop& loop, const KernelArgs& args, int task)
      : loop_(loop),
        args_(args),
        layout_(loop),
        scratch_(static_cast<std::byte*>(args.scratch) + task * layout_.end) {}

  /// Makes the accumulators stand for this slab. Until then they stand for the whole loop.
  void enter(const Box& slab) {
    first_kept_ = offset_of(slab.start, loop_.kept_strides);
    kept_count_ = 1;
    for (int axis = 0; axis < loop_.rank; ++axis) {
      if (loop_.kept_strides[axis] != 0) kept_count_ *= slab.size[axis];
    }
  }

  /// From now on, each tile asks the cache for the one that lies this many rows further down.
  void look_ahead(int64_t rows) { rows_ahead_ = rows; }

  void clear() const {
    for (int i = 0; i < std::ssize(loop_.reductions); ++i) {
      loop_.reductions[i].reducer.clear(accumulators(i), kept_count_);
    }
  }

  void merge(const Worker& other) const {
    for (int i = 0; i < std::ssize(loop_.reductions); ++i) {
      loop_.reductions[i].reducer.merge(other.accumulators(i), accumulators(i), kept_count_);
    }
  }

  void write_reductions() const {
    for (int i = 0; i < std::ssize(loop_.reductions); ++i) {
      const auto& [reducer, output, element_bytes] = loop_.reductions[i];
      reducer.finish(accumulators(i), args_.out<std::byte>(output) + first_kept_ * element_bytes,
                     kept_count_);
    }
  }

  /// Runs share `part` of `parts` of the box's tiles.
  void sweep(const Box& box, int part = 0, int parts = 1) const {
    for (std::size_t i = 0; i < loop_.register_offsets.size(); ++i) {
      slots()[loop_.streams.size() + i] = scratch_ + layout_.registers + loop_.register_offsets[i];
      fillings()[i] = {};
    }
    if (loop_.single_tile && parts == 1 && box.size[loop_.rank - 1] == loop_.tile[loop_.rank - 1]) {
      return run_tile(box);
    }
    // Steps take whole rows of a dense operand to lie end to end, which cut rows do not.
    Index tile = loop_.tile;
    const int last = loop_.rank - 1;
    if (tile[last] == loop_.shape[last] && box.size[last] < tile[last]) tile[last - 1] = 1;
    Grid(loop_.rank, box, tile).for_share(part, parts, [&](const Box& piece) { run_tile(piece); });
  }

 private:
  void run_tile(const Box& box) const {
    const Tile tile{slots(), box.size[loop_.rank - 2], box.size[loop_.rank - 1]};
    void** slot = slots();
    for (const Loop::Stream& stream : loop_.streams) *slot++ = address_of(stream, box.start);
    if (rows_ahead_ > 0 && box.start[0] + rows_ahead_ < loop_.shape[0]) prefetch(tile);
    for (const Step& step : loop_.steps) {
      if (step.lasting) {
        Filling& held = fillings()[step.result - loop_.streams.size()];
        const Filling wanted{tile.slots[step.arguments[0]], tile.rows, tile.columns};
        if (held.covers(wanted)) continue;
        held = wanted;
      }
      step.function(step, tile);
    }
  }

  // Out of line, GCC takes this for a function without effect and drops the call.
  [[gnu::always_inline]] void prefetch(const Tile& tile) const {
    for (std::size_t i = 0; i < loop_.streams.size(); ++i) {
      const auto& [place, index, element_bytes, strides] = loop_.streams[i];
      if (place == Loop::Stream::Place::accumulators || strides[0] == 0 || strides[1] != 1)
        continue;
      const std::byte* row =
          static_cast<std::byte*>(tile.slots[i]) + rows_ahead_ * strides[0] * element_bytes;
      for (int64_t at = 0; at < tile.columns * element_bytes; at += kAlignment) {
        __builtin_prefetch(row + at, 0, 2);
      }
    }
  }

  void* address_of(const Loop::Stream& stream, const Index& at) const {
    const int64_t offset = offset_of(at, stream.strides);
    if (stream.place == Loop::Stream::Place::accumulators) {
      return accumulators(stream.index) + (offset - first_kept_) * kAccumulatorBytes;
    }
    void* const* bases = stream.place == Loop::Stream::Place::input ? args_.inputs : args_.outputs;
    return static_cast<std::byte*>(bases[stream.index]) + offset * stream.element_bytes;
  }

  int64_t offset_of(const Index& at, const Index& strides) const {
    int64_t offset = at[0] * strides[0] + at[1] * strides[1];
    for (int axis = 2; axis < loop_.rank; ++axis) offset += at[axis] * strides[axis];
    return offset;
  }

  void** slots() const { return reinterpret_cast<void**>(scratch_); }
  Filling* fillings() const { return reinterpret_cast<Filling*>(scratch_ + layout_.fillings); }
  std::byte* accumulators(int reduction) const {
    return scratch_ + layout_.accumulators + reduction * layout_.reduction_bytes;
  }

  const Loop& loop_;
  const KernelArgs& args_;
  ScratchLayout layout_;
  std::byte* scratch_;
  int64_t rows_ahead_ = 0;
  int64_t first_kept_ = 0;
  int64_t kept_count_ = loop_.accumulator_count;
};

void run_slabs(const Loop& loop, const KernelArgs& args, const Box& whole) {
  parallel(loop.tasks, [&](int task) {
    Worker worker(loop, args, task);
    Grid(loop.rank, whole, loop.slab).for_share(task, loop.tasks, [&](const Box& slab) {
      worker.enter(slab);
      worker.clear();
      worker.sweep(slab);
      worker.write_reductions();
    });
  });
}

}  // namespace

int64_t Loop::scratch_bytes() const { return tasks * ScratchLayout(*this).end; }

void Loop::run(const KernelArgs& args) const {
  const Box whole{.size = shape};
  if (!reductions.empty() && slab != shape) return run_slabs(*this, args, whole);
  parallel(tasks, [&](int task) {
    const Worker worker(*this, args, task);
    worker.clear();
    worker.sweep(whole, task, tasks);
  });
  finish(args);
}

void Loop::begin(const KernelArgs& args) const {
  for (int task = 0; task < tasks; ++task) Worker(*this, args, task).clear();
}

void Loop::run_block(const KernelArgs& args, Range rows, Range columns, int task) const {
  Worker worker(*this, args, task);
  // The processor foresees whole rows, but not short pieces of them.
  constexpr int64_t kRowsAhead = 3;
  if (columns.size() < shape[1]) worker.look_ahead(kRowsAhead);
  worker.sweep({{rows.begin, columns.begin}, {rows.size(), columns.size()}});
}

void Loop::finish(const KernelArgs& args) const {
  if (reductions.empty()) return;
  const Worker first(*this, args, 0);
  for (int task = 1; task < tasks; ++task) first.merge(Worker(*this, args, task));
  first.write_reductions();
}

}  // namespace oarlock::cpu

// Decides how a loop walks over memory: its axes, its tiles, its slabs and its threads.
#include "backends/cpu/loop_plan.h"

#include <algorithm>
#include <cstdlib>

#include "backends/cpu/kernels/blocking.h"
#include "backends/cpu/loop_assembler.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;
using Place = Loop::Stream::Place;

// From this width on, a step for each row costs less than packing rows into a register.
constexpr int64_t kLongRow = 128;
constexpr int64_t kTransposedColumns = 32;
constexpr int64_t kMostAccumulators = 4096;

void add_stream(Loop& loop, Place place, int index, const TensorDesc& desc, const Ints& shape) {
  Loop::Stream stream{place, index, static_cast<int64_t>(size_of(desc.dtype))};
  std::ranges::copy(desc.broadcast_to(shape).strides, stream.strides.begin());
  loop.streams.push_back(stream);
}

// A stream for each load, store and reduction, in that order, over the operands' own axes.
Loop loop_with_streams(const LoopProgram& program, const LoopOperands& operands) {
  const auto& [shape, inputs, outputs] = operands;
  Loop loop{.rank = static_cast<int>(shape.size())};
  std::ranges::copy(shape, loop.shape.begin());
  for (const LoopProgram::Instruction& instruction : program.code) {
    if (instruction.op != LoopOp::load) continue;
    add_stream(loop, Place::input, instruction.input, inputs[instruction.input], shape);
  }
  for (const LoopProgram::Store& store : program.stores) {
    add_stream(loop, Place::output, store.output, outputs[store.output], shape);
  }
  int index = 0;
  for (const LoopProgram::Reduction& reduction : program.reductions) {
    add_stream(loop, Place::accumulators, index++, outputs[reduction.output], shape);
  }
  return loop;
}

// Takes the axes in `order`, drops those of size 1, and joins those that every stream runs through.
void coalesce(Loop& loop, const Ints& order) {
  Ints sizes;
  Ints sources;
  for (const int64_t axis : order) {
    const int64_t size = loop.shape[axis];
    if (size == 1) continue;
    const auto continues = [&](const Loop::Stream& stream) {
      return stream.strides[sources.back()] == stream.strides[axis] * size;
    };
    if (!sources.empty() && std::ranges::all_of(loop.streams, continues)) {
      sizes.back() *= size;
      sources.back() = axis;
    } else {
      sizes.push_back(size);
      sources.push_back(axis);
    }
  }
  loop.rank = std::max(2, static_cast<int>(sizes.size()));
  const int64_t padding = loop.rank - std::ssize(sizes);
  loop.shape = {1, 1};
  std::ranges::copy(sizes, loop.shape.begin() + padding);
  for (Loop::Stream& stream : loop.streams) {
    Loop::Index strides{};
    for (int64_t i = 0; i < std::ssize(sources); ++i)
      strides[padding + i] = stream.strides[sources[i]];
    stream.strides = strides;
  }
}

void make_row_axis(Loop& loop, int axis) {
  const auto rotate = [&](Loop::Index& index) {
    std::rotate(index.begin() + axis, index.begin() + axis + 1, index.begin() + loop.rank - 1);
  };
  rotate(loop.shape);
  for (Loop::Stream& stream : loop.streams) rotate(stream.strides);
}

// The outer axis along which some operand is dense although it strides across the columns, or -1.
int transposed_axis(const Loop& loop) {
  for (const Loop::Stream& stream : loop.streams) {
    if (std::abs(stream.strides[loop.rank - 1]) <= 1) continue;
    for (int axis = 0; axis + 1 < loop.rank; ++axis) {
      if (std::abs(stream.strides[axis]) == 1) return axis;
    }
  }
  return -1;
}

void choose_row_axis(Loop& loop) {
  const int rows = loop.rank - 2;
  if (const int axis = transposed_axis(loop); axis >= 0) {
    make_row_axis(loop, axis);
  } else if (loop.shape[rows] * loop.shape[rows + 1] < kLineFloats) {
    const auto* longest = std::max_element(loop.shape.begin(), loop.shape.begin() + rows + 1);
    make_row_axis(loop, static_cast<int>(longest - loop.shape.begin()));
  }
}

int64_t work_per_element(const LoopProgram& program) {
  const auto computes = [](const auto& instruction) { return instruction.op != LoopOp::load; };
  return std::max<int64_t>(
      1, std::ranges::count_if(program.code, computes) + std::ssize(program.reductions));
}

// What passes from step to step must stay in the first-level cache.
int64_t tile_capacity(const LoopProgram& program, const Loop& loop) {
  if (work_per_element(program) > 1) return 512;
  const bool dense_reduction = program.stores.empty() && !loop.streams.empty() &&
                               loop.streams[0].strides[loop.rank - 1] == 1;
  return dense_reduction ? kLargestTile : kLargestTile / 4;
}

void choose_tile(Loop& loop, const LoopProgram& program, bool whole_rows) {
  const int64_t capacity = tile_capacity(program, loop);
  const int last = loop.rank - 1;
  const int64_t height = loop.shape[last - 1];
  const int64_t width = loop.shape[last];
  const bool gaps = !whole_rows || std::ranges::any_of(loop.streams, [&](const auto& stream) {
    const int64_t pitch = stream.strides[last - 1];
    return stream.strides[last] == 1 && pitch != 0 && pitch != width;
  });
  int64_t columns = width;
  int64_t rows = 1;
  if (transposed_axis(loop) >= 0) {
    columns = std::min(width, std::max(kTransposedColumns, capacity / height));
    rows = capacity / columns;
  } else if (width > capacity) {
    columns = round_up(ceil_div(width, ceil_div(width, capacity)), kLineFloats);
  } else if (width < kLongRow || !gaps) {
    rows = capacity / width;
    if (rows > 4) rows -= rows % 4;  // reductions fold four rows at a time
  }
  std::fill_n(loop.tile.begin(), loop.rank, 1);
  loop.tile[last - 1] = std::min(rows, height);
  loop.tile[last] = columns;
  loop.single_tile =
      std::equal(loop.tile.begin(), loop.tile.begin() + loop.rank, loop.shape.begin());
}

// Cuts the kept axes so that each slab fills a run of the outputs, no longer than `limit`.
void choose_slab(Loop& loop, int64_t limit) {
  loop.slab = loop.shape;
  if (loop.streams.empty() || loop.streams.back().place != Place::accumulators) return;
  loop.kept_strides = loop.streams.back().strides;
  loop.accumulator_count = 1;
  for (int axis = 0; axis < loop.rank; ++axis) {
    if (loop.kept_strides[axis] == 0) continue;
    const int64_t size = loop.shape[axis];
    const int64_t longest = std::max<int64_t>(limit / loop.kept_strides[axis], 1);
    if (longest < size)
      loop.slab[axis] = ceil_div(size, round_up(ceil_div(size, longest), loop.tasks));
    loop.accumulator_count *= loop.slab[axis];
  }
}

}  // namespace

Loop plan_loop(const LoopProgram& program, const LoopOperands& operands, const Ints& order,
               int threads) {
  Loop loop = loop_with_streams(program, operands);
  loop.tasks = threads_for(element_count(operands.shape) * work_per_element(program), threads);
  coalesce(loop, order);
  choose_row_axis(loop);
  choose_tile(loop, program, true);
  choose_slab(loop, kMostAccumulators);
  assemble(program, operands, loop);
  return loop;
}

Loop plan_block_loop(const LoopProgram& program, const LoopOperands& operands, int tasks) {
  Loop loop = loop_with_streams(program, operands);
  loop.tasks = tasks;
  choose_tile(loop, program, false);
  choose_slab(loop, element_count(operands.shape));
  assemble(program, operands, loop);
  return loop;
}

}  // namespace oarlock::cpu

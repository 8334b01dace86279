#include "backends/cpu/kernels/gemm.h"

#include <algorithm>
#include <cstdlib>

#include "backends/cpu/kernels/blocking.h"
#include "backends/cpu/kernels/few_rows.h"
#include "backends/cpu/kernels/gemm_tiles.h"
#include "base/ints.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

// A block of B stays in the second-level cache while every row of A passes it.
constexpr int64_t kBlockDepth = 384;
constexpr int64_t kBlockFloats = kBlockDepth * 192;
constexpr int64_t kNarrowestBlock = 128;
constexpr int64_t kWidestBlock = 1024;
// Rows go in bands: the unit in which a transposed A is copied and the epilogue is called.
constexpr int64_t kBandRows = 8 * kTileRows;
constexpr int64_t kBandFloats = 6144;
constexpr int64_t kFirstLevelFloats = 6144;

// Piece `index` of `pieces` nearly even ones, cut at multiples of `unit`.
Range piece_of(int64_t count, int64_t unit, int64_t index, int64_t pieces) {
  const int64_t units = count / unit;
  return {units * index / pieces * unit,
          index + 1 == pieces ? count : units * (index + 1) / pieces * unit};
}

Gemm with_left(Gemm product, MatrixView a) {
  product.a = a;
  return product;
}

// Cuts of the depth leave quantised blocks whole.
int64_t depth_unit(const Gemm& product, int64_t otherwise) {
  return product.b.is_quantized() && product.b.row_stride == 1 ? kBlockValues : otherwise;
}

// The part of the product that falls in `rows` and `columns`, summed over `depth`.
Gemm part_of(const Gemm& whole, Range rows, Range columns, Range depth) {
  const bool first = depth.begin == 0;
  return {.m = rows.size(),
          .n = columns.size(),
          .k = depth.size(),
          .a = whole.a.from(rows.begin, depth.begin),
          .b = whole.b.from(depth.begin, columns.begin),
          .c = whole.c + rows.begin * whole.ldc + columns.begin,
          .ldc = whole.ldc,
          .alpha = whole.alpha,
          .accumulate = whole.accumulate || !first,
          .bias = first && whole.bias != nullptr ? whole.bias + columns.begin : nullptr};
}

int64_t band_floats(int64_t m, int64_t k) {
  return round_up(std::min(m, kBandRows) * (std::min(k, kBlockDepth) + kLineFloats), kLineFloats);
}

int64_t serial_scratch_floats(int64_t m, int64_t n, int64_t k) {
  const int64_t depth = std::min(k, kBlockDepth);
  const int64_t largest_block = kBlockFloats + 3 * kWidestPanel * kBlockDepth;
  return band_floats(m, k) + std::min(depth * round_up(n, kWidestPanel), largest_block);
}

// B is read where it lies if few strips read it, or if it is compact enough to stay in cache.
Panels panels_for(const Gemm& block, float* buffer) {
  if (block.b.is_narrow()) return widen_panels(block.b, block.k, block.n, buffer);
  const MatrixView b = block.b.floats();
  const int64_t width = panel_width();
  const bool whole_vectors = b.column_stride == 1 && block.n % (width / 2) == 0;
  const int64_t stride = std::abs(b.row_stride);
  const bool compact = block.k * stride <= kFirstLevelFloats || stride <= 2 * width;
  if (whole_vectors && (compact || block.m <= 3 * kTileRows)) {
    return {b.data, b.row_stride, width};
  }
  return pack_panels(b, block.k, block.n, buffer);
}

// A strip of a transposed A takes a cache line for each step, and a stride with a large power of
// two in it puts them all in a few sets.
bool copying_a_pays(const Gemm& block) {
  const int64_t stride = std::abs(block.a.column_stride);
  return stride % 128 == 0 && block.k * stride > kFirstLevelFloats && block.n > kWidestPanel;
}

MatrixView copy_of_a(const Gemm& band, float* buffer) {
  if (band.a.is_narrow()) return widen_matrix(band.a, band.m, band.k, buffer);
  const int64_t stride = band.k + kLineFloats;
  copy_matrix(band.a.floats(), band.m, band.k, buffer, stride);
  return {buffer, stride, 1};
}

// A region is only prefetched, so any four bytes may count as a float.
Region region_of(Factor view, int64_t rows, int64_t columns) {
  const auto* data = static_cast<const float*>(view.data);
  const auto floats = [&](int64_t values) { return view.bytes_of(values) / 4; };
  if (view.column_stride == 1) return {data, floats(columns), rows, floats(view.row_stride)};
  if (view.row_stride == 1) return {data, floats(rows), columns, floats(view.column_stride)};
  return {};
}

// `next` is the block that follows, if any; its operands are fetched meanwhile.
void multiply_block(const Gemm& block, const Gemm& next, float* band_buffer, float* panel_buffer,
                    FunctionRef<void(Range rows)> finished) {
  const Panels panels = panels_for(block, panel_buffer);
  const bool copy_a = block.a.is_narrow() || copying_a_pays(block);
  const int64_t band_rows =
      copy_a ? kBandRows : round_up(std::max<int64_t>(kBandFloats / block.n, 1), kBandRows);
  const Region next_b = region_of(next.b, next.k, next.n);
  for (int64_t row = 0; row < block.m; row += band_rows) {
    const Range rows{row, std::min(row + band_rows, block.m)};
    const Gemm band = part_of(block, rows, {0, block.n}, {0, block.k});
    const MatrixView a = copy_a ? copy_of_a(band, band_buffer) : band.a.floats();
    const Region next_a =
        rows.end < block.m
            ? region_of(block.a.from(rows.end, 0), std::min(band_rows, block.m - rows.end), block.k)
            : region_of(next.a, std::min(band_rows, next.m), next.k);
    const Range runs{next_b.runs * rows.begin / block.m, next_b.runs * rows.end / block.m};
    multiply_panels(
        with_left(band, a), panels,
        {next_a,
         {next_b.data + runs.begin * next_b.stride, next_b.length, runs.size(), next_b.stride}});
    finished(rows);
  }
}

int64_t depth_limit(const Gemm& product, int64_t rows) {
  // A few rows make no use of a block in cache; a shallow one lets them read B as a few streams.
  if (rows <= 3 * kTileRows && product.b.column_stride == 1 && product.n >= kNarrowestBlock)
    return 16;
  // Beside one panel, as for an adapter's gradient, a transposed A is read where it lies. Its cache
  // lines must last from one strip to the next.
  if (product.a.column_stride != 1 && product.n <= kWidestPanel) return kBlockDepth / 6;
  // A transposed A is copied again for each block of columns, so those should be wide.
  if (product.a.column_stride != 1) return kBlockDepth / 3;
  // If C stays in cache, passing over it is cheap, and leaves room to fetch the next block.
  const bool small_c = rows * product.n <= kBlockFloats;
  return small_c && product.k > kBlockDepth ? kBlockDepth / 2 : kBlockDepth;
}

// Returns false unless the product is a float32 one of a dense vector and a matrix with a unit
// stride.
bool multiply_vector(const Gemm& product, int64_t rows) {
  if (product.a.is_narrow() || product.b.is_narrow()) return false;
  Gemm row = product;
  if (rows > 1) {
    if (product.n != 1 || product.ldc != 1 || product.bias != nullptr) return false;
    row.m = 1;
    row.n = product.m;
    row.a = product.b.transposed();
    row.b = product.a.transposed();
  }
  if (row.a.column_stride != 1) return false;
  if (row.b.row_stride != 1 && row.b.column_stride != 1) return false;
  multiply_row(row);
  return true;
}

void write_empty_sum(const Gemm& product) {
  if (product.accumulate) return;
  constexpr float kZero = 0;
  const MatrixView start =
      product.bias != nullptr ? MatrixView{product.bias, 0, 1} : MatrixView{&kZero, 0, 0};
  copy_matrix(start, product.m, product.n, product.c, product.ldc);
}

// How a sum is cut follows from `most_rows`, which every task shares, so that a row has the same
// bits wherever it stands.
void multiply_share(const Gemm& product, int64_t most_rows, void* scratch, GemmEpilogue epilogue) {
  if (product.m == 0 || product.n == 0) return;
  if (product.k == 0) write_empty_sum(product);
  if (product.k == 0 || multiply_vector(product, most_rows)) {
    if (epilogue) epilogue({0, product.m}, {0, product.n}, 0);
    return;
  }
  auto* band_buffer = static_cast<float*>(scratch);
  float* panel_buffer = band_buffer + band_floats(product.m, product.k);
  const int64_t depth_step =
      round_up(ceil_div(product.k, ceil_div(product.k, depth_limit(product, most_rows))),
               depth_unit(product, 4));
  const int64_t widest = std::min(kBlockFloats / depth_step, kWidestBlock);
  const int64_t column_blocks =
      std::clamp<int64_t>(product.n / kNarrowestBlock, 1, ceil_div(product.n, widest));
  const int64_t depth_blocks = ceil_div(product.k, depth_step);
  const auto columns_at = [&](int64_t index) {
    return piece_of(product.n, kWidestPanel, index / depth_blocks, column_blocks);
  };
  const auto block_at = [&](int64_t index) {
    if (index == column_blocks * depth_blocks) return Gemm();
    const int64_t begin = index % depth_blocks * depth_step;
    return part_of(product, {0, product.m}, columns_at(index),
                   {begin, std::min(begin + depth_step, product.k)});
  };
  for (int64_t index = 0; index < column_blocks * depth_blocks; ++index) {
    const bool last = (index + 1) % depth_blocks == 0;
    multiply_block(block_at(index), block_at(index + 1), band_buffer, panel_buffer,
                   [&](Range rows) {
                     if (epilogue && last) epilogue(rows, columns_at(index), 0);
                   });
  }
}

/// How many ways each dimension is cut among the threads. A cut of the depth excludes the others.
struct Split {
  int rows = 1;
  int columns = 1;
  int depth = 1;
  int tasks() const { return rows * columns * depth; }
};

// Rough cycles of the slowest task.
double cost_of(Split split, int64_t m, int64_t n, int64_t k) {
  const auto rows = static_cast<double>(ceil_div(m, split.rows));
  const auto columns = static_cast<double>(round_up(ceil_div(n, split.columns), kLineFloats));
  const auto depth = static_cast<double>(ceil_div(k, split.depth));
  const double work = rows * columns * depth / 16 + (0.4 * columns + 0.25 * rows) * depth;
  const double summing = split.depth > 1 ? kParallelRegionCycles + rows * columns : 0;
  return work + summing + (split.tasks() > 1 ? kParallelRegionCycles : 0);
}

Split choose_split(int64_t m, int64_t n, int64_t k, int threads) {
  Split best;
  if (m == 0 || n == 0 || k == 0) return best;
  const auto consider = [&](Split split) {
    if (cost_of(split, m, n, k) < cost_of(best, m, n, k)) best = split;
  };
  for (int columns = 1; columns <= threads && (columns == 1 || columns * kNarrowestBlock <= n);
       ++columns) {
    consider(
        {.rows = static_cast<int>(std::min<int64_t>(threads / columns, m)), .columns = columns});
  }
  if (k >= threads * kLineFloats && m * n <= 2 * kBlockFloats) consider({.depth = threads});
  return best;
}

// Each task but the first sums its share of the depth into scratch; then they add up by rows.
void multiply_by_depth(const Gemm& product, int tasks, float* scratch, GemmEpilogue epilogue) {
  const int64_t own_floats = serial_scratch_floats(product.m, product.n, product.k);
  const int64_t partial_floats = round_up(product.m * product.n, kLineFloats);
  float* partials = scratch + tasks * own_floats;
  parallel(tasks, [&](int task) {
    Gemm part = part_of(product, {0, product.m}, {0, product.n},
                        piece_of(product.k, depth_unit(product, kLineFloats), task, tasks));
    if (task > 0) {
      part.c = partials + (task - 1) * partial_floats;
      part.ldc = product.n;
      part.accumulate = false;
    }
    multiply_share(part, part.m, scratch + task * own_floats, {});
  });
  const int adders = threads_for(partial_floats * (tasks - 1), tasks);
  parallel_for(product.m, adders, [&](Range rows, int task) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int other = 0; other + 1 < tasks; ++other) {
        add_floats(partials + other * partial_floats + row * product.n, product.n,
                   product.c + row * product.ldc);
      }
    }
    if (epilogue && rows.size() > 0) epilogue(rows, {0, product.n}, task);
  });
}

// Each task streams its own part of B. The result is small, so the epilogue takes it whole.
void multiply_by_columns(Gemm product, int threads, float* scratch, GemmEpilogue epilogue) {
  if (product.a.is_narrow()) {
    widen_rows(product.a, product.m, product.k, scratch, product.k);
    product.a = {scratch, product.k};
  }
  const int tasks = threads_for(product.n * product.k, threads);
  parallel(tasks, [&](int task) {
    const Range columns = piece_of(product.n, kLineFloats, task, tasks);
    multiply_few_rows(part_of(product, {0, product.m}, columns, {0, product.k}));
  });
  if (epilogue && product.n > 0) epilogue({0, product.m}, {0, product.n}, 0);
}

}  // namespace

int64_t gemm_scratch_bytes(int64_t m, int64_t n, int64_t k, int threads) {
  const Split split = choose_split(m, n, k, threads);
  const int64_t floats = split.tasks() * serial_scratch_floats(m, n, k) +
                         (split.depth - 1) * round_up(m * n, kLineFloats);
  const int64_t widened_rows =
      round_up(std::min(m, kFewRows) * std::min(k, kMostFewRowsDepth), kLineFloats);
  return std::max(floats, widened_rows) * static_cast<int64_t>(sizeof(float));
}

void gemm_serial(const Gemm& product, void* scratch, GemmEpilogue epilogue) {
  gemm(product, 1, scratch, epilogue);
}

void gemm(const Gemm& product, int threads, void* scratch, GemmEpilogue epilogue) {
  auto* floats = static_cast<float*>(scratch);
  if (has_few_rows(product)) return multiply_by_columns(product, threads, floats, epilogue);
  const Split split = choose_split(product.m, product.n, product.k, threads);
  if (split.tasks() == 1) return multiply_share(product, product.m, scratch, epilogue);
  if (split.depth > 1) return multiply_by_depth(product, split.depth, floats, epilogue);
  const int64_t own_floats = serial_scratch_floats(product.m, product.n, product.k);
  parallel(split.tasks(), [&](int task) {
    const Range rows = share_of(product.m, task / split.columns, split.rows);
    const Range columns = piece_of(product.n, kWidestPanel, task % split.columns, split.columns);
    multiply_share(part_of(product, rows, columns, {0, product.k}), ceil_div(product.m, split.rows),
                   floats + task * own_floats, [&](Range block_rows, Range block_columns, int) {
                     if (!epilogue) return;
                     epilogue(shifted(block_rows, rows.begin),
                              shifted(block_columns, columns.begin), task);
                   });
  });
}

}  // namespace oarlock::cpu

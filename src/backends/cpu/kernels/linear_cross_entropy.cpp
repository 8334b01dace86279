#include "backends/cpu/kernels/linear_cross_entropy.h"

#include <algorithm>
#include <cstddef>

#include "backends/cpu/kernels/blocking.h"
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/gemm_tiles.h"
#include "backends/cpu/kernels/softmax.h"
#include "base/ints.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

// Each chunk packs the whole weight again, so a chunk is as large as this many logits allow, and
// has enough rows to pay for the packing whatever the vocabulary.
constexpr int64_t kChunkLogits = int64_t{10} << 20;
constexpr int64_t kFewestChunkRows = 16 * kTileRows;
constexpr int64_t kMostChunkRows = 64 * kTileRows;

int64_t chunk_limit(const LinearCrossEntropy& op) {
  return std::min(op.rows, std::clamp(kChunkLogits / op.classes, kFewestChunkRows, kMostChunkRows));
}

// An odd number of cache lines keeps the rows of logits out of each other's cache sets.
int64_t logit_stride(const LinearCrossEntropy& op) {
  return round_up(op.classes, 2 * kLineFloats) + kLineFloats;
}

/// A chunk's rows, side by side in the scratch. Given no scratch, it only measures.
class Chunk {
 public:
  Chunk(const LinearCrossEntropy& op, void* scratch) : start_(static_cast<std::byte*>(scratch)) {
    const int64_t rows = chunk_limit(op);
    sources = take<int64_t>(rows);
    states = take<float>(rows * op.depth);
    logits = take<float>(rows * logit_stride(op));
    product_scratch = take<std::byte>(0);
  }

  int64_t bytes() const { return bytes_; }

  int64_t size = 0;
  int64_t* sources;  ///< the row of x that each comes from
  float* states;     ///< those rows of x, and in the end their gradients
  float* logits;     ///< and then their gradients
  void* product_scratch;

 private:
  template <class T>
  T* take(int64_t count) {
    void* taken = start_ != nullptr ? start_ + bytes_ : nullptr;
    bytes_ += round_up(count * int64_t{sizeof(T)}, kAlignment);
    return static_cast<T*>(taken);
  }

  std::byte* start_;
  int64_t bytes_ = 0;
};

void add_row(const LinearCrossEntropy& op, int64_t row, Chunk& chunk) {
  const int64_t i = chunk.size++;
  chunk.sources[i] = row;
  std::copy_n(op.x + row * op.depth, op.depth, chunk.states + i * op.depth);
}

// A row's gradient replaces its logits while they are still in cache.
void take_losses(const LinearCrossEntropy& op, const Chunk& chunk, int threads) {
  parallel_for(chunk.size, threads_for(3 * chunk.size * op.classes, threads), [&](Range rows, int) {
    for (int64_t i = rows.begin; i < rows.end; ++i) {
      const int64_t row = chunk.sources[i];
      float* logits = chunk.logits + i * logit_stride(op);
      const CrossEntropy loss{.rows = 1,
                              .classes = op.classes,
                              .ignore_index = op.ignore_index,
                              .logits = logits,
                              .labels = op.labels + row};
      cross_entropy(loss, op.losses + row, 1);
      if (op.dlosses != nullptr)
        cross_entropy_backward(loss, op.dlosses + row * op.dlosses_stride, logits, 1);
    }
  });
}

void run_chunk(const LinearCrossEntropy& op, const Chunk& chunk, bool is_first, int threads) {
  const auto multiply = [&](const Gemm& product) { gemm(product, threads, chunk.product_scratch); };
  const MatrixView states{chunk.states, op.depth};
  const MatrixView dlogits{chunk.logits, logit_stride(op)};
  multiply({.m = chunk.size,
            .n = op.classes,
            .k = op.depth,
            .a = states,
            .b = op.weight.transposed(),
            .c = chunk.logits,
            .ldc = dlogits.row_stride});
  take_losses(op, chunk, threads);
  if (op.dweight != nullptr) {
    multiply({.m = op.classes,
              .n = op.depth,
              .k = chunk.size,
              .a = dlogits.transposed(),
              .b = states,
              .c = op.dweight,
              .ldc = op.depth,
              .accumulate = !is_first});
  }
  if (op.dx == nullptr) return;
  multiply({.m = chunk.size,
            .n = op.depth,
            .k = op.classes,
            .a = dlogits,
            .b = op.weight,
            .c = chunk.states,
            .ldc = op.depth});
  for (int64_t i = 0; i < chunk.size; ++i)
    std::copy_n(chunk.states + i * op.depth, op.depth, op.dx + chunk.sources[i] * op.depth);
}

}  // namespace

int64_t linear_cross_entropy_scratch_bytes(const LinearCrossEntropy& op, int threads) {
  // The labels decide a chunk's size, and with it how the threads share its products.
  int64_t products = 0;
  for (int64_t rows = 1; rows <= chunk_limit(op); ++rows) {
    products = std::max({products, gemm_scratch_bytes(rows, op.classes, op.depth, threads),
                         gemm_scratch_bytes(rows, op.depth, op.classes, threads),
                         gemm_scratch_bytes(op.classes, op.depth, rows, threads)});
  }
  return Chunk(op, nullptr).bytes() + products;
}

void linear_cross_entropy(const LinearCrossEntropy& op, void* scratch, int threads) {
  const int64_t labelled = op.rows - std::count(op.labels, op.labels + op.rows, op.ignore_index);
  if (labelled == 0 && op.dweight != nullptr) std::fill_n(op.dweight, op.classes * op.depth, 0.0F);
  const Blocks chunks = labelled > 0 ? Blocks::even(labelled, chunk_limit(op), 1) : Blocks();
  Chunk chunk(op, scratch);
  int64_t done = 0;
  for (int64_t row = 0; row < op.rows; ++row) {
    if (op.labels[row] == op.ignore_index) {
      op.losses[row] = 0;
      if (op.dx != nullptr) std::fill_n(op.dx + row * op.depth, op.depth, 0.0F);
      continue;
    }
    add_row(op, row, chunk);
    if (chunk.size < chunks[done].size()) continue;
    run_chunk(op, chunk, done++ == 0, threads);
    chunk.size = 0;
  }
}

}  // namespace oarlock::cpu

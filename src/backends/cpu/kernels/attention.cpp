#include "backends/cpu/kernels/attention.h"

#include <algorithm>
#include <limits>

#include "backends/cpu/kernels/attention_rows.h"
#include "backends/cpu/kernels/blocking.h"
#include "backends/cpu/kernels/gemm_tiles.h"
#include "base/ints.h"
#include "base/parallel.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

// Larger blocks of queries waste work above the causal diagonal; smaller ones make the products
// for dk and dv shallow.
constexpr int64_t kBlockQueries = 8 * kTileRows;
// Products take this many keys at a time, so that their panels stay in cache.
constexpr int64_t kBlockKeys = 16 * kWidestPanel;

/// One task's share of the scratch. Given no scratch, it only measures.
class Workspace {
 public:
  Workspace(const Attention& op, bool backward, float* start)
      // The odd number of cache lines keeps a column of scores from falling into one cache set.
      : stride(round_up(op.keys, 2 * kLineFloats) + kLineFloats), start_(start) {
    const int64_t block = std::min(op.queries, kBlockQueries);
    keys_transposed = take_panels(op.depth, op.keys);
    probabilities = take(block * stride);
    kept = backward && op.dropout.rate > 0 ? take(block * stride) : probabilities;
    values = backward ? take_panels(op.value_depth, op.keys) : take_panels(op.keys, op.value_depth);
    if (!backward) return;
    keys = take_panels(op.keys, op.depth);
    block_panels = take_panels(block, std::max(op.depth, op.value_depth));
    dscores = take(block * stride);
    dk = take(op.keys * op.depth);
    dv = take(op.keys * op.value_depth);
  }

  static Workspace of_task(const Attention& op, bool backward, void* scratch, int task) {
    return {op, backward,
            static_cast<float*>(scratch) + task * Workspace(op, backward, nullptr).floats_};
  }

  int64_t bytes() const { return floats_ * int64_t{sizeof(float)}; }

  int64_t stride;  ///< between the rows of a block of scores
  float* keys_transposed = nullptr;
  float* keys = nullptr;
  float* values = nullptr;  ///< transposed for the backward pass
  float* block_panels = nullptr;
  float* probabilities = nullptr;
  float* kept = nullptr;  ///< the probabilities after dropout
  float* dscores = nullptr;
  float* dk = nullptr;
  float* dv = nullptr;

 private:
  float* take(int64_t floats) {
    float* taken = start_ != nullptr ? start_ + floats_ : nullptr;
    floats_ += round_up(floats, kLineFloats);
    return taken;
  }
  float* take_panels(int64_t depth, int64_t columns) {
    return take(depth * round_up(columns, kWidestPanel));
  }

  float* start_;
  int64_t floats_ = 0;
};

/// Every `parts`-th block of queries of one head, from block `part`. Heads count across the batch.
struct Job {
  int64_t head = 0;
  int part = 0;
  int parts = 1;
};

/// Tasks take equally many whole heads, and then share each of those that are left over.
struct Schedule {
  Schedule(const Attention& op, int threads) {
    const int64_t heads = op.batch * op.heads;
    const int64_t blocks = std::max<int64_t>(ceil_div(op.queries, kBlockQueries), 1);
    const int64_t work = heads * op.queries * (op.keys + 16) * (op.depth + op.value_depth + 16) / 8;
    tasks = static_cast<int>(std::clamp<int64_t>(heads * blocks, 1, threads_for(work, threads)));
    whole = heads / tasks * tasks;
    shared = static_cast<int>(heads - whole);
    parts = shared == 0 ? 1 : static_cast<int>(std::min<int64_t>(tasks / shared, blocks));
  }

  void run(FunctionRef<void(Job, int task)> work) const {
    parallel_for(whole, tasks, [&](Range heads, int task) {
      for (int64_t head = heads.begin; head < heads.end; ++head) work({head}, task);
      if (task < shared * parts) work({whole + task / parts, task % parts, parts}, task);
    });
  }

  int tasks;
  int64_t whole;
  int shared;
  int parts;
};

template <class T>
T* row_of(const Attention& op, const HeadMatrices<T>& all, int64_t head, int64_t row) {
  return all.data + head / op.heads * all.batch_stride + head % op.heads * all.head_stride +
         row * all.row_stride;
}

MatrixView matrix_of(const Attention& op, const HeadMatrices<const float>& all, int64_t head,
                     int64_t row = 0) {
  return {row_of(op, all, head, row), all.row_stride, all.column_stride};
}

/// Some queries of one head, and how many keys the last of them sees.
struct Block {
  int64_t head;
  int64_t first;
  int64_t rows;
  int64_t keys;
};

int64_t visible_keys(const Attention& op, int64_t query) {
  return op.causal ? std::min(query + 1, op.keys) : op.keys;
}

void for_each_block(const Attention& op, Job job, FunctionRef<void(const Block&)> body) {
  for (int64_t first = job.part * kBlockQueries; first < op.queries;
       first += job.parts * kBlockQueries) {
    const int64_t rows = std::min(kBlockQueries, op.queries - first);
    body({job.head, first, rows, visible_keys(op, first + rows - 1)});
  }
}

/// `multiply_panels` for any sizes, with the keys as the columns or as the depth.
void multiply(const Gemm& product, const Panels& b) {
  if (product.k == 0) {
    gemm_serial(product, nullptr);
    return;
  }
  for (int64_t column = 0; column < product.n; column += kBlockKeys) {
    for (int64_t depth = 0; depth < product.k; depth += kBlockKeys) {
      Gemm part = product;
      part.n = std::min(kBlockKeys, product.n - column);
      part.k = std::min(kBlockKeys, product.k - depth);
      part.a = product.a.from(0, depth);
      part.c += column;
      part.accumulate = product.accumulate || depth > 0;
      Panels panels = b;
      panels.data += column / panel_width() * b.panel_stride + depth * b.row_stride;
      multiply_panels(part, panels);
    }
  }
}

/// scores[rows, keys] = alpha * the block's rows of `left` * `transposed`.
void multiply_to_scores(const Block& block, MatrixView left, int64_t depth,
                        const Panels& transposed, float alpha, float* scores, int64_t stride) {
  multiply({.m = block.rows,
            .n = block.keys,
            .k = depth,
            .a = left,
            .c = scores,
            .ldc = stride,
            .alpha = alpha},
           transposed);
}

/// The block's rows of `out` = alpha * `scores` * `right`.
void multiply_from_scores(const Attention& op, const Block& block, MatrixView scores,
                          const Panels& right, int64_t depth, float alpha,
                          const HeadMatrices<float>& out) {
  multiply({.m = block.rows,
            .n = depth,
            .k = block.keys,
            .a = scores,
            .c = row_of(op, out, block.head, block.first),
            .ldc = out.row_stride,
            .alpha = alpha},
           right);
}

/// sum[keys, depth] += alpha * `scores`ᵀ * the block's rows of `right`.
void add_over_queries(const Workspace& space, const Block& block, const float* scores,
                      MatrixView right, int64_t depth, float alpha, float* sum) {
  multiply({.m = block.keys,
            .n = depth,
            .k = block.rows,
            .a = {scores, 1, space.stride},
            .c = sum,
            .ldc = depth,
            .alpha = alpha,
            .accumulate = true},
           pack_panels(right, block.rows, depth, space.block_panels));
}

/// Turns one query's scores into probabilities. `position` counts queries across all heads.
using Normalize = FunctionRef<void(const ScoreRow& row, int64_t position)>;

/// Fills `space.probabilities` and `space.kept`.
void weigh_keys(const Attention& op, const Workspace& space, const Block& block,
                const Panels& keys_transposed, Normalize normalize) {
  multiply_to_scores(block, matrix_of(op, op.q, block.head, block.first), op.depth, keys_transposed,
                     op.scale, space.probabilities, space.stride);
  const MatrixView mask =
      op.mask.data != nullptr ? matrix_of(op, op.mask, block.head, block.first) : MatrixView();
  for (int64_t row = 0; row < block.rows; ++row) {
    const int64_t query = block.first + row;
    const int64_t visible = visible_keys(op, query);
    float* scores = space.probabilities + row * space.stride;
    // Masking the unseen keys, rather than leaving them out, keeps the vectors whole.
    const int64_t count =
        mask.data != nullptr ? visible : std::min(round_up(visible, kLineFloats), block.keys);
    std::fill(scores + visible, scores + count, -std::numeric_limits<float>::infinity());
    std::fill(scores + count, scores + block.keys, 0.0F);
    const int64_t position = block.head * op.queries + query;
    normalize({scores, count, mask.from(row, 0).data, mask.column_stride}, position);
    if (op.dropout.rate == 0) continue;
    float* kept = space.kept + row * space.stride;
    dropout(op.dropout, position * op.keys, count, scores, kept, 1);
    std::fill(kept + count, kept + block.keys, 0.0F);
  }
}

Panels pack_transposed(const Attention& op, const HeadMatrices<const float>& all, int64_t head,
                       int64_t depth, float* buffer) {
  return pack_panels(matrix_of(op, all, head).transposed(), depth, op.keys, buffer);
}

void forward(const Attention& op, const HeadMatrices<float>& out, float* statistics, Job job,
             const Workspace& space) {
  const Panels keys = pack_transposed(op, op.k, job.head, op.depth, space.keys_transposed);
  const Panels values =
      pack_panels(matrix_of(op, op.v, job.head), op.keys, op.value_depth, space.values);
  for_each_block(op, job, [&](const Block& block) {
    weigh_keys(op, space, block, keys, [&](const ScoreRow& row, int64_t position) {
      softmax_scores(row, statistics + 2 * position);
    });
    multiply_from_scores(op, block, {space.kept, space.stride}, values, op.value_depth, 1, out);
  });
}

/// Writes the job's rows of dq, and leaves its share of dk and dv in `space`.
void backward(const Attention& op, const AttentionGradients& gradients, Job job,
              const Workspace& space) {
  const Panels keys_transposed =
      pack_transposed(op, op.k, job.head, op.depth, space.keys_transposed);
  const Panels values = pack_transposed(op, op.v, job.head, op.value_depth, space.values);
  const Panels keys = pack_panels(matrix_of(op, op.k, job.head), op.keys, op.depth, space.keys);
  std::fill_n(space.dk, op.keys * op.depth, 0.0F);
  std::fill_n(space.dv, op.keys * op.value_depth, 0.0F);
  for_each_block(op, job, [&](const Block& block) {
    const MatrixView dout = matrix_of(op, gradients.dout, block.head, block.first);
    weigh_keys(op, space, block, keys_transposed, [&](const ScoreRow& row, int64_t position) {
      redo_softmax_scores(row, gradients.statistics + 2 * position);
    });
    add_over_queries(space, block, space.kept, dout, op.value_depth, 1, space.dv);
    multiply_to_scores(block, dout, op.value_depth, values, 1, space.dscores, space.stride);
    for (int64_t at = 0; at < block.rows * space.stride; at += space.stride) {
      score_gradient_row(space.probabilities + at, space.kept + at, block.keys, space.dscores + at);
    }
    multiply_from_scores(op, block, {space.dscores, space.stride}, keys, op.depth, op.scale,
                         gradients.dq);
    add_over_queries(space, block, space.dscores, matrix_of(op, op.q, block.head, block.first),
                     op.depth, op.scale, space.dk);
  });
}

void write_key_gradients(const Attention& op, const AttentionGradients& gradients, int64_t head,
                         const Workspace& space) {
  copy_matrix({space.dk, op.depth}, op.keys, op.depth, row_of(op, gradients.dk, head, 0),
              gradients.dk.row_stride);
  copy_matrix({space.dv, op.value_depth}, op.keys, op.value_depth,
              row_of(op, gradients.dv, head, 0), gradients.dv.row_stride);
}

}  // namespace

int64_t attention_scratch_bytes(const Attention& op, int threads) {
  return Schedule(op, threads).tasks * Workspace(op, false, nullptr).bytes();
}

int64_t attention_backward_scratch_bytes(const Attention& op, int threads) {
  return Schedule(op, threads).tasks * Workspace(op, true, nullptr).bytes();
}

void attention(const Attention& op, HeadMatrices<float> out, float* statistics, void* scratch,
               int threads) {
  Schedule(op, threads).run([&](Job job, int task) {
    forward(op, out, statistics, job, Workspace::of_task(op, false, scratch, task));
  });
}

void attention_backward(const Attention& op, const AttentionGradients& gradients, void* scratch,
                        int threads) {
  const Schedule schedule(op, threads);
  const auto space_of = [&](int task) { return Workspace::of_task(op, true, scratch, task); };
  schedule.run([&](Job job, int task) {
    backward(op, gradients, job, space_of(task));
    if (job.parts == 1) write_key_gradients(op, gradients, job.head, space_of(task));
  });
  if (schedule.parts == 1) return;
  parallel(schedule.shared, [&](int index) {
    const Workspace total = space_of(index * schedule.parts);
    for (int part = 1; part < schedule.parts; ++part) {
      const Workspace other = space_of(index * schedule.parts + part);
      add_floats(other.dk, op.keys * op.depth, total.dk);
      add_floats(other.dv, op.keys * op.value_depth, total.dv);
    }
    write_key_gradients(op, gradients, schedule.whole + index, total);
  });
}

}  // namespace oarlock::cpu

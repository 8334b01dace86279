#include "backends/cpu/kernels/attention.h"

#include <algorithm>
#include <limits>

#include "backends/cpu/kernels/attention_keys.h"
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

// Up to this many queries of a group cost less as plain dot products than packing the keys would.
constexpr int64_t kFewQueries = 12;
// They take turns on this many keys, which stay in the first-level cache.
constexpr int64_t kSharedKeys = 48;

/// Whether the forward pass reads the keys and values where they lie, as generation wants.
bool has_few_queries(const Attention& op) {
  const bool is_dense =
      op.q.column_stride == 1 && op.k.column_stride == 1 && op.v.column_stride == 1;
  return !op.has_backward && is_dense &&
         (op.queries == 1 || op.queries * op.group() <= kFewQueries);
}

/// One task's share of the scratch. Given no scratch, it only measures.
class Workspace {
 public:
  Workspace(const Attention& op, bool backward, float* start)
      // The odd number of cache lines keeps a column of scores from falling into one cache set.
      : stride(round_up(op.keys, 2 * kLineFloats) + kLineFloats), start_(start) {
    visible_keys = take(VisibleKeys::scratch_floats(op));
    if (!backward && has_few_queries(op)) {
      kept = probabilities = take(op.group() * op.queries * stride);
      return;
    }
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
  void* visible_keys = nullptr;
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

/// Every `parts`-th block of the queries that one key head serves, from block `part`. Heads count
/// across the batch.
struct Job {
  int64_t key_head = 0;
  int part = 0;
  int parts = 1;
};

/// Tasks take equally many whole key heads, and then share each of those that are left over.
struct Schedule {
  Schedule(const Attention& op, int threads) {
    const int64_t heads = op.batch * op.key_heads;
    const int64_t blocks = std::max<int64_t>(ceil_div(op.queries, kBlockQueries), 1);
    const int64_t work =
        op.batch * op.heads * op.queries * (op.keys + 16) * (op.depth + op.value_depth + 16) / 8;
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

/// A head's place in operands that have so many heads for each row of the batch.
struct Head {
  int64_t index;
  int64_t per_row;

  int64_t batch_row() const { return index / per_row; }
  template <class T>
  T* row_of(const HeadMatrices<T>& all, int64_t row) const {
    return all.data + batch_row() * all.batch_stride + index % per_row * all.head_stride +
           row * all.row_stride;
  }
  MatrixView matrix_of(const HeadMatrices<const float>& all, int64_t row = 0) const {
    return {row_of(all, row), all.row_stride, all.column_stride};
  }
};

/// Some queries of one head, and the keys that they see.
struct Block {
  Head head;
  int64_t first;
  int64_t rows;
  const VisibleKeys& keys;

  MatrixView rows_of(const HeadMatrices<const float>& all) const {
    return head.matrix_of(all, first);
  }
};

void for_each_block(const Attention& op, Job job, const Workspace& space,
                    FunctionRef<void(const Block&)> body) {
  for (int64_t first = job.part * kBlockQueries; first < op.queries;
       first += job.parts * kBlockQueries) {
    const int64_t rows = std::min(kBlockQueries, op.queries - first);
    const VisibleKeys keys(op, job.key_head / op.key_heads, {first, first + rows},
                           space.visible_keys);
    for (int64_t member = 0; member < op.group(); ++member)
      body({{job.key_head * op.group() + member, op.heads}, first, rows, keys});
  }
}

Panels panels_from(Panels b, int64_t depth, int64_t column) {
  b.data += column / panel_width() * b.panel_stride + depth * b.row_stride;
  return b;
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
      multiply_panels(part, panels_from(b, depth, column));
    }
  }
}

/// scores[rows, keys] = alpha * the block's rows of `left` * `transposed`.
void multiply_to_scores(const Block& block, MatrixView left, int64_t depth,
                        const Panels& transposed, float alpha, float* scores, int64_t stride) {
  for (const VisibleKeys::Run& run : block.keys.runs()) {
    multiply({.m = block.rows,
              .n = run.count,
              .k = depth,
              .a = left,
              .c = scores + run.column,
              .ldc = stride,
              .alpha = alpha},
             panels_from(transposed, 0, run.first));
  }
}

/// The block's rows of `out` = alpha * `scores` * `right`.
void multiply_from_scores(const Block& block, MatrixView scores, const Panels& right, int64_t depth,
                          float alpha, const HeadMatrices<float>& out) {
  Gemm product{.m = block.rows,
               .n = depth,
               .c = block.head.row_of(out, block.first),
               .ldc = out.row_stride,
               .alpha = alpha};
  if (block.keys.runs().empty()) multiply(product, right);
  for (const VisibleKeys::Run& run : block.keys.runs()) {
    product.k = run.count;
    product.a = scores.from(0, run.column);
    multiply(product, panels_from(right, run.first, 0));
    product.accumulate = true;
  }
}

/// sum[keys, depth] += alpha * `scores`ᵀ * the block's rows of `right`.
void add_over_queries(const Workspace& space, const Block& block, const float* scores,
                      MatrixView right, int64_t depth, float alpha, float* sum) {
  const Panels panels = pack_panels(right, block.rows, depth, space.block_panels);
  for (const VisibleKeys::Run& run : block.keys.runs()) {
    multiply({.m = run.count,
              .n = depth,
              .k = block.rows,
              .a = MatrixView{scores + run.column, 1, space.stride},
              .c = sum + run.first * depth,
              .ldc = depth,
              .alpha = alpha,
              .accumulate = true},
             panels);
  }
}

/// Turns one query's scores into probabilities. `position` counts queries across all heads.
using Normalize = FunctionRef<void(const ScoreRow& row, int64_t position)>;

/// Turns the scores of one row of the block into probabilities, and fills `kept`.
void weigh_row(const Attention& op, const Block& block, int64_t row, float* scores, float* kept,
               Normalize normalize) {
  const int64_t query = block.first + row;
  const int64_t columns = block.keys.columns();
  const MatrixView mask =
      op.mask.data != nullptr ? block.head.matrix_of(op.mask, query) : MatrixView();
  const int64_t visible = block.keys.hide(query, scores);
  // Masking the unseen keys, rather than leaving them out, keeps the vectors whole.
  const int64_t count =
      mask.data != nullptr ? visible : std::min(round_up(visible, kLineFloats), columns);
  std::fill(scores + visible, scores + count, -std::numeric_limits<float>::infinity());
  std::fill(scores + count, scores + columns, 0.0F);
  const int64_t position = block.head.index * op.queries + query;
  normalize({scores, count, mask.data, mask.column_stride}, position);
  if (op.dropout.rate == 0) return;
  for (const VisibleKeys::Run& run : block.keys.runs()) {
    if (run.column >= count) break;
    dropout(op.dropout, position * op.keys + run.first, std::min(run.count, count - run.column),
            scores + run.column, kept + run.column, 1);
  }
  std::fill(kept + count, kept + columns, 0.0F);
}

/// Fills `space.probabilities` and `space.kept`.
void weigh_keys(const Attention& op, const Workspace& space, const Block& block,
                const Panels& keys_transposed, Normalize normalize) {
  multiply_to_scores(block, block.rows_of(op.q), op.depth, keys_transposed, op.scale,
                     space.probabilities, space.stride);
  for (int64_t row = 0; row < block.rows; ++row) {
    const int64_t at = row * space.stride;
    weigh_row(op, block, row, space.probabilities + at, space.kept + at, normalize);
  }
}

/// The keys and values of a job, as far as its row of the batch reads them.
struct KeyHead {
  KeyHead(const Attention& op, Job job) {
    const Head head{job.key_head, op.key_heads};
    count = keys_in_reach(op, head.batch_row(), {0, op.queries});
    keys = head.matrix_of(op.k);
    values = head.matrix_of(op.v);
  }

  int64_t count;
  MatrixView keys;
  MatrixView values;
};

void forward(const Attention& op, const HeadMatrices<float>& out, Normalize normalize, Job job,
             const Workspace& space) {
  const KeyHead source(op, job);
  const Panels keys =
      pack_panels(source.keys.transposed(), op.depth, source.count, space.keys_transposed);
  const Panels values = pack_panels(source.values, source.count, op.value_depth, space.values);
  for_each_block(op, job, space, [&](const Block& block) {
    weigh_keys(op, space, block, keys, normalize);
    multiply_from_scores(block, {space.kept, space.stride}, values, op.value_depth, 1, out);
  });
}

void forward_few_queries(const Attention& op, const HeadMatrices<float>& out, Normalize normalize,
                         Job job, const Workspace& space) {
  const KeyHead source(op, job);
  const VisibleKeys visible(op, job.key_head / op.key_heads, {0, op.queries}, space.visible_keys);
  const auto for_each_query = [&](auto body) {
    float* scores = space.probabilities;
    for (int64_t member = 0; member < op.group(); ++member) {
      const Head head{job.key_head * op.group() + member, op.heads};
      for (int64_t query = 0; query < op.queries; ++query, scores += space.stride)
        body(head, query, scores);
    }
  };
  const auto sweep_keys = [&](auto product_of) {
    for (const VisibleKeys::Run& run : visible.runs()) {
      for_each_piece({run.first, run.first + run.count}, kSharedKeys, [&](Range keys) {
        for_each_query([&](Head head, int64_t query, float* scores) {
          multiply_row(product_of(head, query, keys, scores + run.column + keys.begin - run.first));
        });
      });
    }
  };
  sweep_keys([&](Head head, int64_t query, Range keys, float* scores) {
    return Gemm{.m = 1,
                .n = keys.size(),
                .k = op.depth,
                .a = head.matrix_of(op.q, query),
                .b = source.keys.from(keys.begin, 0).transposed(),
                .c = scores,
                .alpha = op.scale};
  });
  for_each_query([&](Head head, int64_t query, float* scores) {
    weigh_row(op, {head, 0, op.queries, visible}, query, scores, scores, normalize);
    std::fill_n(head.row_of(out, query), op.value_depth, 0.0F);
  });
  sweep_keys([&](Head head, int64_t query, Range keys, const float* kept) {
    return Gemm{.m = 1,
                .n = op.value_depth,
                .k = keys.size(),
                .a = MatrixView{kept},
                .b = source.values.from(keys.begin, 0),
                .c = head.row_of(out, query),
                .accumulate = true};
  });
}

/// Writes the job's rows of dq, and leaves its share of dk and dv in `space`.
void backward(const Attention& op, const AttentionGradients& gradients, Job job,
              const Workspace& space) {
  const KeyHead source(op, job);
  const Panels keys_transposed =
      pack_panels(source.keys.transposed(), op.depth, source.count, space.keys_transposed);
  const Panels values =
      pack_panels(source.values.transposed(), op.value_depth, source.count, space.values);
  const Panels keys = pack_panels(source.keys, source.count, op.depth, space.keys);
  std::fill_n(space.dk, op.keys * op.depth, 0.0F);
  std::fill_n(space.dv, op.keys * op.value_depth, 0.0F);
  for_each_block(op, job, space, [&](const Block& block) {
    const MatrixView dout = block.rows_of(gradients.dout);
    weigh_keys(op, space, block, keys_transposed, [&](const ScoreRow& row, int64_t position) {
      redo_softmax_scores(row, gradients.statistics + 2 * position);
    });
    add_over_queries(space, block, space.kept, dout, op.value_depth, 1, space.dv);
    multiply_to_scores(block, dout, op.value_depth, values, 1, space.dscores, space.stride);
    for (int64_t at = 0; at < block.rows * space.stride; at += space.stride) {
      score_gradient_row(space.probabilities + at, space.kept + at, block.keys.columns(),
                         space.dscores + at);
    }
    multiply_from_scores(block, {space.dscores, space.stride}, keys, op.depth, op.scale,
                         gradients.dq);
    add_over_queries(space, block, space.dscores, block.rows_of(op.q), op.depth, op.scale,
                     space.dk);
  });
}

void write_key_gradients(const Attention& op, const AttentionGradients& gradients, int64_t key_head,
                         const Workspace& space) {
  const Head head{key_head, op.key_heads};
  copy_matrix({space.dk, op.depth}, op.keys, op.depth, head.row_of(gradients.dk, 0),
              gradients.dk.row_stride);
  copy_matrix({space.dv, op.value_depth}, op.keys, op.value_depth, head.row_of(gradients.dv, 0),
              gradients.dv.row_stride);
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
  const auto normalize = [&](const ScoreRow& row, int64_t position) {
    softmax_scores(row, statistics + 2 * position);
  };
  const auto run = has_few_queries(op) ? forward_few_queries : forward;
  Schedule(op, threads).run([&](Job job, int task) {
    run(op, out, normalize, job, Workspace::of_task(op, false, scratch, task));
  });
}

void attention_backward(const Attention& op, const AttentionGradients& gradients, void* scratch,
                        int threads) {
  const Schedule schedule(op, threads);
  const auto space_of = [&](int task) { return Workspace::of_task(op, true, scratch, task); };
  schedule.run([&](Job job, int task) {
    backward(op, gradients, job, space_of(task));
    if (job.parts == 1) write_key_gradients(op, gradients, job.key_head, space_of(task));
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

#include "backends/cpu/matmul.h"

#include <algorithm>
#include <string>

#include "backends/cpu/kernels/blocking.h"
#include "backends/cpu/operands.h"
#include "backends/cpu/packing.h"
#include "backends/cpu/registry.h"
#include "ir/graph.h"
#include "ops/matmul.h"
#include "ops/precision.h"
#include "ops/quantized.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

// The size and stride of the axis that is `back` places before the last, as broadcasting sees it.
int64_t size_at(const TensorDesc& tensor, int64_t back) {
  return back < tensor.rank() ? tensor.shape[tensor.rank() - 1 - back] : 1;
}

int64_t stride_at(const TensorDesc& tensor, int64_t back) {
  return size_at(tensor, back) > 1 ? tensor.strides[tensor.rank() - 1 - back] : 0;
}

// The operands of a float32 product may be narrow.
bool accepts(const ir::Graph& graph, const ir::Node& node) {
  return graph.type(node.output()).dtype == float32;
}

Kernel prepare_matmul(KernelRequest& request) {
  const Matmul matmul(request.inputs[0], request.inputs[1], request.node.attrs,
                      request.options.threads, is_unchanging(request, 1));
  return {.name = matmul.is_batched() ? "matmul.batched" : "matmul" + matmul.name_suffix(),
          .run =
              [matmul](const KernelArgs& args) {
                matmul.run(args.in<void>(0), args.in<void>(1), args.out(0), args.scratch);
              },
          .scratch_bytes = matmul.scratch_bytes(),
          .flops = matmul.flops(),
          .packings = matmul.packings(1)};
}

Kernel prepare_dequantize(KernelRequest& request) {
  want_row_major(request);
  const TensorDesc& input = request.inputs[0];
  const TensorDesc& output = request.outputs[0];
  const auto run =
      [blocks = Factor::of_blocks(size_at(input, 1), size_at(input, 0)),
       lines = leading_size(output.shape), length = output.shape.back(),
       tasks = threads_for(output.size(), request.options.threads)](const KernelArgs& args) {
        parallel_for(lines, tasks, [&](Range own, int) {
          widen_rows(blocks.at(args.inputs[0]).from(own.begin, 0), own.size(), length,
                     args.out(0) + own.begin * length, length);
        });
      };
  return {.name = "dequantize", .run = run};
}

}  // namespace

Matmul::Matmul(TensorDesc& a, const TensorDesc& b, const ir::Attrs& attrs, int threads,
               bool may_pack) {
  lay_out(a, b, attrs);
  const bool has_one_b =
      std::ranges::all_of(axes_, [](BatchAxis axis) { return axis.b_stride == 0; });
  const bool packs = may_pack && has_one_b && product_.k > 0 && !product_.b.is_quantized();
  if (attrs.flag(ops::kMayUseInt16) && has_one_b &&
      Int16Gemm::pays({.m = count_ * product_.m, .n = product_.n, .k = product_.k}, packs)) {
    if (count_ > 1) {
      a.set_row_major();
      lay_out(a, b, attrs);
    }
    if (count_ == 1) {
      int16_.emplace(product_, threads, packs);
      return;
    }
  }
  if (packs) {
    if (count_ > 1 || product_.a.column_stride != 1) {
      a.set_row_major();
      lay_out(a, b, attrs);
    }
    if (count_ == 1) {
      packed_.emplace(product_, threads);
      return;
    }
  }
  // Copying `a` costs less than reading one right side again for every few rows.
  constexpr int64_t kShortMatrix = 48;
  if (!axes_.empty() && axes_[0].b_stride == 0 && product_.m < kShortMatrix &&
      product_.n > kShortMatrix) {
    a.set_row_major();
    lay_out(a, b, attrs);
  }
  const int useful = threads_for(static_cast<int64_t>(flops() / 32), threads);
  const bool shares_evenly = count_ % useful == 0 || count_ >= 4 * int64_t{useful};
  if (shares_evenly || useful > 2 * threads_for(product_.m * product_.n, threads)) {
    tasks_ = static_cast<int>(std::clamp<int64_t>(count_, 1, useful));
  }
  if (tasks_ == 1) threads_ = threads;
  scratch_per_task_ = gemm_scratch_bytes(product_.m, product_.n, product_.k, threads_);
}

void Matmul::lay_out(const TensorDesc& a, const TensorDesc& b, const ir::Attrs& attrs) {
  const Matrix left = matrix_of(a);
  const Matrix right = matrix_of(b, attrs);
  product_ = {.m = left.rows,
              .n = right.columns,
              .k = left.columns,
              .a = left.factor,
              .b = right.factor,
              .ldc = right.columns};
  // Blocks stand for one matrix, so their first axis is no batch.
  const TensorDesc batch = right.factor.is_quantized() ? TensorDesc() : b;
  axes_.clear();
  count_ = 1;
  for (int64_t back = 2; back < std::max(a.rank(), batch.rank()); ++back) {
    const int64_t size = size_at(a, back) == 1 ? size_at(batch, back) : size_at(a, back);
    if (size == 1) continue;
    const BatchAxis axis{size, stride_at(a, back), stride_at(batch, back)};
    // While the right side stays the same, evenly spaced matrices are just more rows.
    const bool may_fold = axes_.empty() && axis.b_stride == 0;
    if (may_fold && product_.m == 1) product_.a.row_stride = axis.a_stride;
    if (may_fold && axis.a_stride == product_.m * product_.a.row_stride) {
      product_.m *= size;
    } else {
      axes_.push_back(axis);
      count_ *= size;
    }
  }
}

std::vector<Kernel::Packing> Matmul::packings(int input) const {
  if (int16_ && int16_->is_packed()) {
    const auto round = [gemm = *int16_](const KernelArgs& args) {
      gemm.pack(args.inputs[0], args.outputs[0]);
    };
    return {{input, "int16 for " + std::to_string(panel_width()), int16_->packed_bytes(), round}};
  }
  if (!packed_) return {};
  const auto pack = [packed = *packed_](const KernelArgs& args) {
    packed.pack(args.inputs[0], args.outputs[0]);
  };
  return {{input, "panels for " + std::to_string(panel_width()), packed_->packed_bytes(), pack}};
}

int64_t Matmul::scratch_bytes() const {
  if (int16_) return int16_->scratch_bytes();
  return packed_ ? packed_->scratch_bytes() : scratch_per_task_ * tasks_;
}

double Matmul::flops() const {
  return 2 * static_cast<double>(count_ * product_.m * product_.n) *
         static_cast<double>(product_.k);
}

void Matmul::run(const void* a, const void* b, float* c, void* scratch, GemmEpilogue epilogue,
                 const float* bias) const {
  if (int16_) return int16_->run(a, b, bias, c, scratch, epilogue);
  if (packed_) return packed_->run(a, b, bias, c, scratch, epilogue);
  parallel_for(count_, tasks_, [&](Range matrices, int task) {
    for (int64_t index = matrices.begin; index < matrices.end; ++index) {
      const int64_t first_row = index * product_.m;
      Gemm product = product_;
      product.a.data = a;
      product.b.data = b;
      product.c = c + first_row * product.n;
      product.bias = bias;
      int64_t rest = index;
      for (const BatchAxis& axis : axes_) {
        product.a = product.a.advanced(rest % axis.size * axis.a_stride);
        product.b = product.b.advanced(rest % axis.size * axis.b_stride);
        rest /= axis.size;
      }
      gemm(product, threads_, static_cast<char*>(scratch) + task * scratch_per_task_,
           [&](Range rows, Range columns, int thread) {
             if (!epilogue) return;
             epilogue(shifted(rows, first_row), columns, task + thread);
           });
    }
  });
}

KernelRows matmul_kernels() {
  return {{&ops::kMatmul, prepare_matmul, accepts}, {&ops::kDequantize, prepare_dequantize}};
}

}  // namespace oarlock::cpu

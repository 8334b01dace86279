#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "oarlock/program.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

/// What the compiler may do. No switch changes a program's meaning, only its rounding. The defaults
/// turn on each switch that pays; docs/compiler.md has the measurements.
struct BuildStrategy {
  bool fuse_relu_depthwise_conv = true;
  bool fuse_resunit = true;
  bool fuse_bn_act_ops = true;
  bool fuse_bn_add_act_ops = true;
  bool enable_auto_fusion = true;
  bool fuse_gemm_epilogue = true;
  bool fuse_dot_product_attention = true;
  bool fuse_elewise_add_act_ops = true;
  /// Off because it keeps every gradient alive until the last one is ready.
  bool fuse_all_optimizer_ops = false;
  bool cache_runtime_context = true;
  bool enable_inplace = true;
  bool memory_optimize = true;

  /// Recognises GELU, layer norm and RMS norm that are written out of primitives.
  bool recognize_composites = true;
  /// Recomputes an activation instead of storing it, where that costs no time.
  bool recompute_cheap_activations = true;
  /// Recomputes more, and so takes longer, until the arena fits `recompute_budget_bytes`. A budget
  /// of 0 asks for the smallest arena that it can find.
  bool recompute = false;
  std::int64_t recompute_budget_bytes = 0;
  /// Lets 3×3 convolutions use Winograd's method, whose rounding error is about ten times larger.
  bool winograd = true;
  /// Lays frozen weights out as their kernels read them once, instead of in each step, and keeps
  /// what else depends on them alone. That takes more memory outside the arena.
  bool prepack_weights = true;
  /// Lets the products of mixed precision run on scaled 16-bit integers, where that is faster.
  bool int16_products = true;

  // These count only in a data-parallel program: see docs/distributed.md.
  /// Under Reduce each parameter has one owner, which alone keeps its optimizer state.
  enum class ReduceStrategy : std::uint8_t { AllReduce, Reduce };
  ReduceStrategy reduce_strategy = ReduceStrategy::AllReduce;
  /// The gradient that the loss starts with: 1, the replica count, or the feed `<loss>@GRAD`.
  enum class GradientScaleStrategy : std::uint8_t { CoeffNumDevice, One, Customized };
  GradientScaleStrategy gradient_scale_strategy = GradientScaleStrategy::CoeffNumDevice;
  /// Gradients travel in buckets, while the backward pass goes on.
  bool fuse_all_reduce_ops = true;
  /// Batch norm takes its statistics over all replicas. This switch does change the meaning.
  bool sync_batch_norm = false;
  /// The launcher fills these in. A value that disagrees with it is an error.
  std::optional<std::int64_t> num_trainers{};
  std::optional<std::int64_t> trainer_id{};
  std::vector<std::string> trainers_endpoints{};

  /// Writes the optimised graph to this file, for Graphviz.
  std::string debug_graphviz_path{};
  /// Verifies the graph after each pass, and fills dead buffers with NaN after each kernel.
  bool debug_checks = false;

  /// Every optimisation that has a switch turned off.
  static BuildStrategy none();

  struct Switch {
    const char* name;
    bool BuildStrategy::* member;
  };
  /// The on/off switches of the optimisations, by name.
  static const std::vector<Switch>& switches();
};

struct PassAttrs {
  std::int64_t nranks = 1;
  bool use_cuda = false;
  /// Variables that are never fused away or overwritten.
  std::vector<std::string> mem_opt_skip_vars{};
};

/// Applies the strategy's graph passes to `main` in place. Returns a copy of the strategy with the
/// switches of those passes off.
BuildStrategy apply_build_strategy(const Program& main, const Program& startup,
                                   const BuildStrategy& strategy, const PassAttrs& attrs = {});

}  // namespace oarlock

OARLOCK_API_END

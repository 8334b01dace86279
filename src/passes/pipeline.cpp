#include "passes/pipeline.h"

#include <array>

#include "base/error.h"
#include "ir/edit.h"
#include "ir/verify.h"
#include "passes/narrow_operands.h"
#include "passes/sharding/sharding.h"
#include "passes/take_losses_from_gradient.h"

namespace oarlock::passes {
namespace {

enum class Use : std::uint8_t { always, replicas, inference };

struct Pass {
  const char* name;
  void (*run)(const Context&);
  /// Null for a pass that has no switch in the strategy.
  bool BuildStrategy::* enabled = nullptr;
  Use use = Use::always;
  /// In place of `run`, for a pass that only data-parallel programs have.
  void (*run_for_replicas)(const Context&, Sharding&) = nullptr;
  bool InferenceSwitches::* enabled_for_inference = nullptr;

  bool is_used_in(const Mode& mode) const {
    return use == Use::always ||
           (use == Use::replicas ? mode.sharding != nullptr : mode.inference != nullptr);
  }
  bool is_on(const BuildStrategy& strategy, const Mode& mode) const {
    if (enabled_for_inference != nullptr) return mode.inference->*enabled_for_inference;
    return enabled == nullptr || strategy.*enabled;
  }
};

constexpr Pass for_replicas(const char* name, void (*run)(const Context&, Sharding&),
                            bool BuildStrategy::* enabled = nullptr) {
  return {.name = name,
          .run = nullptr,
          .enabled = enabled,
          .use = Use::replicas,
          .run_for_replicas = run};
}

constexpr Pass for_inference(const char* name, void (*run)(const Context&),
                             bool InferenceSwitches::* enabled = nullptr) {
  return {.name = name, .run = run, .use = Use::inference, .enabled_for_inference = enabled};
}

// Recognition comes early, while each gradient is still as autodiff wrote it. Fusion comes last,
// from the most special kernel to the most general.
constexpr std::array kPipeline = {
    for_inference(kDeleteDropout, delete_dropout),
    for_inference("simplify_pass", simplify),
    for_inference("dead_code_pass", dead_code),
    for_inference(kFoldBatchNorm, fold_batch_norm, &InferenceSwitches::fold_batch_norm),
    for_inference("simplify_pass", simplify),
    for_inference("dead_code_pass", dead_code),
    for_inference(kFuseConvEpilogue, fuse_conv_epilogue, &InferenceSwitches::fuse_conv_epilogue),

    for_replicas("find_batch_pass", find_batch),
    Pass{"dead_code_pass", dead_code},
    Pass{"simplify_pass", drop_aliases},
    Pass{"unify_sizes_pass", unify_sizes},
    Pass{"widen_halves_pass", widen_halves},
    Pass{"fuse_dot_product_attention_pass", fuse_dot_product_attention,
         &BuildStrategy::fuse_dot_product_attention},
    Pass{"recognize_composites_pass", recognize_composites, &BuildStrategy::recognize_composites},

    Pass{"simplify_pass", simplify},
    Pass{"common_subexpression_pass", common_subexpressions},
    Pass{"dead_code_pass", dead_code},
    Pass{"check_indices_pass", check_indices},
    Pass{"advance_run_counters_pass", advance_run_counters},
    for_replicas("sync_batch_norm_pass", sync_batch_norm, &BuildStrategy::sync_batch_norm),
    for_replicas("shard_batch_pass", shard_batch),
    for_replicas("merge_before_exchange_pass", merge_before_exchange),
    for_replicas("reduce_strategy_pass", assign_owners),
    Pass{"take_losses_from_gradient_pass", take_losses_from_gradient},
    Pass{"decompose_pass", decompose},
    Pass{"join_pads_pass", join_pads},
    Pass{"simplify_pass", simplify},
    Pass{"dead_code_pass", dead_code},

    Pass{"fuse_relu_depthwise_conv_pass", fuse_relu_depthwise_conv,
         &BuildStrategy::fuse_relu_depthwise_conv},
    Pass{"fuse_resunit_pass", fuse_resunit, &BuildStrategy::fuse_resunit},
    Pass{"fuse_bn_add_act_pass", fuse_bn_add_act, &BuildStrategy::fuse_bn_add_act_ops},
    Pass{"fuse_bn_act_pass", fuse_bn_act, &BuildStrategy::fuse_bn_act_ops},
    Pass{"recompute_cheap_activations_pass", recompute_cheap_activations,
         &BuildStrategy::recompute_cheap_activations},
    Pass{"narrow_kept_values_pass", narrow_kept_values},
    Pass{"narrow_operands_pass", narrow_operands},
    Pass{"fuse_elewise_add_act_pass", fuse_elewise_add_act,
         &BuildStrategy::fuse_elewise_add_act_ops},
    Pass{"fusion_group_pass", fusion_group, &BuildStrategy::enable_auto_fusion},
    Pass{"fuse_gemm_epilogue_pass", fuse_gemm_epilogue, &BuildStrategy::fuse_gemm_epilogue},
    Pass{"coalesce_grad_tensor_pass", coalesce_grad_tensor, &BuildStrategy::fuse_all_optimizer_ops},
    Pass{"fuse_adam_op_pass", fuse_adam_op, &BuildStrategy::fuse_all_optimizer_ops},
    Pass{"fuse_sgd_op_pass", fuse_sgd_op, &BuildStrategy::fuse_all_optimizer_ops},
    Pass{"fuse_momentum_op_pass", fuse_momentum_op, &BuildStrategy::fuse_all_optimizer_ops},
    Pass{"dead_code_pass", dead_code},
    for_replicas("fuse_all_reduce_op_pass", fuse_all_reduce),
};

// A pass that runs several times has one line.
PassReport& report_of(const Pass& pass, std::vector<PassReport>& reports) {
  for (PassReport& report : reports) {
    if (report.name == pass.name) return report;
  }
  return reports.emplace_back(PassReport{.name = pass.name});
}

void run(const Pass& pass, const Context& context, const Mode& mode = {}) {
  context.report.enabled = pass.is_on(context.strategy, mode);
  if (!context.report.enabled) return;
  const std::int64_t before = context.report.rewrites;
  if (pass.run != nullptr) {
    pass.run(context);
  } else {
    pass.run_for_replicas(context, *mode.sharding);
  }
  if (context.report.rewrites != before) ir::normalize(context.graph);
  if (!context.strategy.debug_checks) return;
  try {
    ir::verify(context.graph);
  } catch (const Error& error) {
    throw_internal(fmt::format("after {}: {}", pass.name, error.what()));
  }
}

}  // namespace

std::vector<PassReport> optimize(ir::Graph& graph, const BuildStrategy& strategy, Supports supports,
                                 const Mode& mode) {
  std::vector<PassReport> reports;
  for (const Pass& pass : kPipeline) {
    if (pass.is_used_in(mode))
      run(pass, {graph, strategy, supports, report_of(pass, reports)}, mode);
  }
  return reports;
}

BuildStrategy apply_switches(ir::Graph& graph, const BuildStrategy& strategy, Supports supports,
                             bool will_shard) {
  BuildStrategy remaining = strategy;
  for (const Pass& pass : kPipeline) {
    if (will_shard && pass.run_for_replicas == shard_batch) break;
    if (pass.enabled == nullptr || pass.use != Use::always) continue;
    PassReport report;
    run(pass, {graph, strategy, supports, report});
    remaining.*pass.enabled = false;
  }
  return remaining;
}

}  // namespace oarlock::passes

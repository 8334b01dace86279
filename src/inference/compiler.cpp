#include "inference/compiler.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/joined.h"
#include "ir/op.h"
#include "ops/matmul.h"
#include "ops/precision.h"
#include "ops/quantized.h"
#include "ops/source.h"
#include "runtime/compiled_state.h"
#include "runtime/place.h"

namespace oarlock {
namespace inference {
namespace {

using ir::Graph;
using ir::Node;

constexpr const char* kFoldConstants = "constant_folding_pass";
constexpr const char* kInt16Products = "int16_products";

// The switches that count without gradients, under their names in the report.
constexpr std::array<BuildStrategy::Switch, 14> kStrategyPasses = {{
    {"prepack_weights_pass", &BuildStrategy::prepack_weights},
    {"fuse_dot_product_attention_pass", &BuildStrategy::fuse_dot_product_attention},
    {"recognize_composites_pass", &BuildStrategy::recognize_composites},
    {"fuse_relu_depthwise_conv_pass", &BuildStrategy::fuse_relu_depthwise_conv},
    {"fuse_resunit_pass", &BuildStrategy::fuse_resunit},
    {"fuse_bn_add_act_pass", &BuildStrategy::fuse_bn_add_act_ops},
    {"fuse_bn_act_pass", &BuildStrategy::fuse_bn_act_ops},
    {"fuse_elewise_add_act_pass", &BuildStrategy::fuse_elewise_add_act_ops},
    {"fusion_group_pass", &BuildStrategy::enable_auto_fusion},
    {"fuse_gemm_epilogue_pass", &BuildStrategy::fuse_gemm_epilogue},
    {"inplace_pass", &BuildStrategy::enable_inplace},
    {"memory_optimize_pass", &BuildStrategy::memory_optimize},
    {"winograd", &BuildStrategy::winograd},
    {kInt16Products, &BuildStrategy::int16_products},
}};

}  // namespace

const std::vector<std::string>& pass_names() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> all = {passes::kFoldBatchNorm, passes::kFuseConvEpilogue,
                                    kFoldConstants};
    for (const BuildStrategy::Switch& pass : kStrategyPasses) all.emplace_back(pass.name);
    return all;
  }();
  return names;
}

void check(const Config& config) {
  if (config.threads < 0) fail("the thread count cannot be {}", config.threads);
  if (config.precision != float32 && !is_half(config.precision)) {
    fail("the precision must be float32, bfloat16 or float16, not {}", to_string(config.precision));
  }
  for (const auto& [name, on] : config.passes) {
    if (name == passes::kPruneForInference || name == passes::kDeleteDropout) {
      if (!on) fail("{} cannot be turned off: it is what makes the eval graph", name);
    } else if (std::ranges::count(pass_names(), name) == 0) {
      fail("there is no pass '{}' to switch; there are {}", name, joined(pass_names()));
    }
  }
}

Config NativeConfig(const std::filesystem::path& model) {
  return {.model = model, .optimize = false};
}

Compiler::Compiler(const Config& config, const Program& program)
    : optimize_(config.optimize),
      passes_(config.passes),
      precision_(config.precision),
      program_(program.clone(/*for_test=*/true)) {
  check(config);
  runtime::check_thread_count(config.threads);
  threads = config.threads;
  pruned = std::max(
      ir::Access::graph(program).node_count() - ir::Access::graph(program_).node_count(), 0);
  switches = {.fold_batch_norm = is_on(passes::kFoldBatchNorm),
              .fuse_conv_epilogue = is_on(passes::kFuseConvEpilogue),
              .fold_constants = is_on(kFoldConstants)};
}

bool Compiler::is_on(const std::string& pass) const {
  const auto named = passes_.find(pass);
  return named == passes_.end() ? optimize_ : named->second;
}

BuildStrategy Compiler::adjusted(BuildStrategy strategy) const {
  for (const auto& [name, member] : kStrategyPasses)
    strategy.*member = is_on(name) && (strategy.*member || passes_.contains(name));
  return strategy;
}

void Compiler::enter(const Scope& scope) {
  const std::lock_guard lock(mutex_);
  if (!weights_.empty() && scope_ != scope)
    fail(
        "this CompiledProgram has taken its weights from another scope; compile the program again");
  scope_ = scope;
}

void Compiler::freeze_now(Weights weights) {
  copies_weights_ = weights == Weights::copied;
  freeze(ir::Access::graph(program_));
  weights_.clear();  // The program has them now, so any scope will do.
}

Compiler::Weight Compiler::take(const ir::SlotPtr& slot, const Scope& scope) const {
  const Parameter parameter = ir::Access::parameter(slot);
  parameter.initialize();
  const std::shared_ptr<Cell> cell = runtime::Access::table(scope)->bind(*slot);
  runtime::check_state_type(*slot, *cell);
  const Tensor stored = cell->stored();
  if (cell->format().is_quantized()) return {stored, cell->format()};
  Tensor value = stored;
  if (precision_ != float32 && parameter.is_weight() && slot->dtype == float32 &&
      slot->shape.size() > 1) {
    value = value.converted(precision_);
  }
  // Only a matrix stays 16-bit. A convolution would keep a widened copy beside it.
  if (slot->shape.size() != 2) value = value.converted(slot->dtype);
  const bool may_change = value.data() == stored.data() && stored.dtype() == slot->dtype;
  return {copies_weights_ && may_change ? value.clone() : value,
          {value.dtype() != slot->dtype ? value.dtype() : float32}};
}

void Compiler::freeze(Graph& graph) {
  const std::lock_guard lock(mutex_);
  const Scope scope = scope_.value_or(global_scope());
  const ScopeGuard guard(scope);
  // A failure leaves nothing taken, so that the run can be tried again.
  std::map<std::string, Weight> taken = weights_;
  const auto is_taken = [](const Node& node) {
    return node.is(ir::kRead) && node.inputs.empty() &&
           node.slot->kind != ir::Slot::Kind::run_counter;
  };
  for (const Node& node : graph.nodes) {
    if (!is_taken(node) || taken.contains(node.slot->name)) continue;
    taken[node.slot->name] = take(node.slot, scope);
  }
  const bool uses_int16 = is_half(precision_) && is_on(kInt16Products);
  ops::rebuild(graph, [&](Node node, ir::NodeId) {
    if (node.is(ops::kMatmul) && uses_int16 && graph.type(node.inputs[0]).dtype == float32) {
      node.attrs.set({ops::kMayUseInt16, true});
    }
    if (!is_taken(node)) {
      graph.append(std::move(node));
      return;
    }
    const Weight& weight = taken.at(node.slot->name);
    node.op = &ops::kConstant;
    node.slot = nullptr;
    node.attrs = {{"value", weight.stored}};
    if (weight.format.is_narrow()) return ops::append_narrow_source(graph, node, weight.format);
    graph.append(std::move(node));
  });
  weights_ = std::move(taken);
  scope_ = scope;
}

void attach(const CompiledProgram& compiled, const std::shared_ptr<Compiler>& compiler) {
  runtime::CompiledState& state = runtime::Internals::state(compiled);
  const std::lock_guard lock(state.mutex);
  runtime::PlanCache& plans = state.plans;
  if (plans.mode().inference) fail("with_inference_optimize was called on this program already");
  if (state.replicas) fail("with_inference_optimize cannot be combined with with_data_parallel");
  if (plans.has_planned()) fail("with_inference_optimize must come before the program's first run");
  plans.configure(compiler->adjusted(plans.strategy()), {.inference = compiler});
  state.program = compiler->program();
}

}  // namespace inference

CompiledProgram CompiledProgram::with_inference_optimize(const inference::Config& config) const {
  if (!config.model.empty() || !config.model_bytes.empty()) {
    fail(
        "with_inference_optimize compiles this program, so its Config cannot name a model; use "
        "create_predictor for that");
  }
  if (config.place)
    fail("with_inference_optimize runs on the executor's place, so its Config cannot name one");
  inference::Config own = config;
  if (!runtime::Internals::state(*this).plans.strategy().int16_products)
    own.passes.try_emplace(inference::kInt16Products, false);
  inference::attach(*this, std::make_shared<inference::Compiler>(own, program()));
  return *this;
}

}  // namespace oarlock

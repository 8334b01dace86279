#include "amp/loss_scaler.h"
#include "base/error.h"
#include "device/cell.h"
#include "ir/graph.h"
#include "ir/slot.h"
#include "oarlock/ops.h"
#include "ops/precision.h"
#include "runtime/place.h"
#include "runtime/prologue.h"
#include "runtime/state_table.h"

namespace oarlock::amp {

class MixedPrecision final : public optimizer::Wrapper {
 public:
  explicit MixedPrecision(Config config) : config_(std::move(config)) { check(config_); }

  Variable objective(const Variable& loss) override {
    const Program program = default_main_program();
    for (const std::string& name : config_.custom_black_varnames) {
      if (!program.has_var(name)) fail("custom_black_varnames: the program has no '{}'", name);
    }
    auto_cast(program, config_);
    note_stored_weights(ir::Access::graph(program));
    const std::optional<Scaling> scaling = scaling_of(config_);
    const std::vector<Parameter> weights = program.all_parameters();
    if (scaling && !scaler_ && !weights.empty()) {
      shared_state = scaler_.emplace(*scaling, weights.front()).state();
    }
    has_loss_ = true;
    return scaler_ ? loss * cast(scaler_->scale(), loss.dtype()) : loss;
  }

  void apply(const optimizer::Update& update,
             FunctionRef<void(const optimizer::Update&)> inner) override {
    if (!has_loss_) fail("a decorated optimizer applies only the gradients of its own backward");
    inner(scaler_ ? scaler_->unscale(update) : update);
  }

  void initialize(const Place& place, const Scope& scope,
                  const std::optional<Program>& test_program) {
    if (!has_loss_) fail("amp_init: call minimize first");
    if (test_program) auto_cast(*test_program, config_);
    for (const auto& [name, slot] : stored_weights_) {
      const std::shared_ptr<Cell> cell = runtime::Access::table(scope)->bind(*slot);
      // A lazy weight is converted when it gets its value.
      if (!cell->has_value() && slot->first_value.defined()) continue;
      if (!cell->has_value())
        fail("amp_init: '{}' has no value in this scope; run the startup program first", name);
      // A narrow weight has 16 bits or fewer already, and gets its copy only if a step widens it.
      if (cell->format().is_narrow()) continue;
      stored_casts_[name] =
          runtime::store_cast(*cell, config_.dtype, runtime::backend_of(place).device());
    }
  }

  Parameter loss_scaling() const { return scaler_ ? scaler_->scale() : Parameter(); }

 private:
  void note_stored_weights(const ir::Graph& graph) {
    for (const ir::Node& node : graph.nodes) {
      if (!node.is(ops::kWeightCast) || !node.attrs.flag("stored")) continue;
      const ir::SlotPtr& slot = graph.producer(ops::viewed_value(graph, node.inputs[0]))->slot;
      if (slot) stored_weights_[slot->name] = slot;
    }
  }

  Config config_;
  bool has_loss_ = false;
  std::optional<LossScaler> scaler_;
  std::map<std::string, ir::SlotPtr> stored_weights_;
  /// A form lasts only while it is held, and no plan holds these before the first step.
  std::map<std::string, std::shared_ptr<DerivedForm>> stored_casts_;
};

DecoratedOptimizer::DecoratedOptimizer(const Optimizer& inner, const Config& config)
    : DecoratedOptimizer(inner, std::make_shared<MixedPrecision>(config)) {}

DecoratedOptimizer::DecoratedOptimizer(const Optimizer& inner,
                                       const std::shared_ptr<MixedPrecision>& precision)
    : Optimizer(optimizer::Wrapper::around(inner, precision)), precision_(precision) {}

void DecoratedOptimizer::amp_init(const std::optional<Scope>& scope,
                                  const std::optional<Program>& test_program,
                                  const Place& place) const {
  precision_->initialize(place, scope.value_or(global_scope()), test_program);
}

Parameter DecoratedOptimizer::loss_scaling() const { return precision_->loss_scaling(); }

}  // namespace oarlock::amp

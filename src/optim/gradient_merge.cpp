#include "oarlock/optimizer/gradient_merge.h"

#include "base/error.h"
#include "device/cell.h"
#include "ir/builder.h"
#include "ir/graph.h"
#include "ir/slot.h"
#include "nn/state.h"
#include "oarlock/ops.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "optim/batch_weight.h"
#include "optim/wrapper.h"

namespace oarlock::optimizer {
namespace {

using ir::Access;

constexpr const char* kNotExact = "gradient merge cannot give the update of one large batch";
/// How far counts that were summed in float32 may be out of proportion by rounding alone.
constexpr double kCountRounding = 1e-5;
/// An epsilon that changes its denominator by less than this fraction is ignored.
constexpr double kGuardShare = 2e-4;

/// How one batch's gradients join those of its group. They are kept merged at all times, as a sum
/// or as a running mean, so a group can end after any batch.
class GradientAccumulation {
 public:
  /// For a sum.
  GradientAccumulation() = default;
  /// For a mean. The loss of this batch has the denominator `own`, that of the batches before it
  /// `earlier`, or 0 if there are none, and that of them all `whole`.
  GradientAccumulation(const Variable& earlier, const Variable& own, const Variable& whole)
      : is_first_(equal(earlier, 0)),
        is_empty_(equal(own, 0)),
        shares_{{float64, {earlier / whole, own / whole}}} {}

  Variable operator()(const Variable& kept, const Variable& gradient) {
    if (shares_.empty()) return kept + gradient;
    auto& [old_share, new_share] = shares_[kept.dtype()];
    if (!old_share.defined()) {
      old_share = cast(shares_[float64].first, kept.dtype());
      new_share = cast(shares_[float64].second, kept.dtype());
    }
    // A batch without valid labels may have a gradient of 0/0, which no factor would cancel.
    return where(is_first_, gradient,
                 where(is_empty_, kept, old_share * kept + new_share * gradient));
  }

 private:
  Variable is_first_;
  Variable is_empty_;
  std::map<DType, std::pair<Variable, Variable>> shares_;
};

/// Stops the step before it changes any state, if any of `faults` is true.
void refuse_if(const Variable& faults, std::string_view cause) {
  ir::emit_all(ops::kCheckIndices, {sum(faults)},
               {{"bound", Dim(1)}, {"message", fmt::format("{}: {}", kNotExact, cause)}});
}

}  // namespace

class GradientMerge::Merger : public Wrapper {
 public:
  Variable objective(const Variable& loss) override {
    reduction_ = loss_reduction(loss);
    problem_ = reduction_.problem;
    expect_exact(k_steps_.value().span<const std::int64_t>().front());
    program_ = ir::build_context().main;
    return loss;
  }

  void apply(const Update& update, FunctionRef<void(const Update&)> inner) override {
    if (program_.lock() != ir::build_context().main) {
      fail(
          "GradientMerge needs to see the loss: get the gradients from its own backward or "
          "minimize");
    }
    if (!count_.defined()) make_counters(update.gradients.front().parameter);
    const auto* use = ir::build_context().main->slot_use(count_.name());
    if (use != nullptr && use->written != ir::kNone) {
      fail("this GradientMerge already updates in this program; use another for a second loss");
    }

    const Variable count = count_ + 1;
    Update merged = update;
    merged.condition = count >= k_steps_;
    Variable ends = merged.condition;
    if (update.condition.defined()) {
      ends = logical_or(ends, logical_not(update.condition));
      merged.condition = logical_and(merged.condition, update.condition);
    }
    if (reduction_.counts.size() > 1) check_proportions(update.gradients.front().parameter);
    for (const Quotient& term : reduction_.guarded) check_guard(term);
    GradientAccumulation accumulate = next_accumulation(ends);
    assign(where(ends, 0, count), count_);
    for (auto& [parameter, gradient] : merged.gradients) {
      const Parameter kept = accumulator(parameter);
      gradient = accumulate(kept.variable(), cast(gradient, kept.dtype()));
      assign(where(ends, 0, gradient), kept);
    }
    inner(merged);

    updated_.clear();
    for (const ParameterGradient& entry : update.gradients) updated_.push_back(entry.parameter);
    flush_.reset();
    program_.reset();
    reduction_ = {};
  }

  Program flush_program(FunctionRef<void(const Update&)> inner) {
    if (flush_) return *flush_;
    if (!count_.defined()) fail("GradientMerge has nothing to flush before minimize");
    const Program program;
    const ir::BuildScope scope(Access::graph(program), Role::optimize);
    Update update{.condition = count_ > 0};
    for (const Parameter& parameter : updated_)
      update.gradients.push_back({parameter, accumulator(parameter).variable()});
    inner(update);
    for (const Parameter& parameter : updated_) assign(0, accumulator(parameter));
    for (const auto& counter : shared_state) assign(0, counter.second);
    return flush_.emplace(program);
  }

  void set_k_steps(std::int64_t k_steps) const {
    if (k_steps < 1) fail("gradient merge needs at least one batch for an update, not {}", k_steps);
    expect_exact(k_steps);
    k_steps_.set_value(Tensor({}, Ints{k_steps}));
  }

  bool merges_gradients() const override { return true; }

  std::int64_t pending() const {
    if (!count_.defined() || !count_.is_initialized()) return 0;
    return count_.value().span<const std::int64_t>().front();
  }

 private:
  /// With one batch for each update nothing is merged, so any loss is fine.
  void expect_exact(std::int64_t k_steps) const {
    if (k_steps > 1 && !problem_.empty()) fail("{}: {}", kNotExact, problem_);
  }

  Variable counts() const {
    Variables all;
    for (const Variable& count : reduction_.counts)
      all.push_back(cast(ops::reshape_to(count, {1}), float64));
    return concat(all);
  }

  /// One weight for each batch serves several counts only if all batches of a group share them out
  /// alike. That depends on the data, so each step checks it.
  void check_proportions(const Parameter& neighbour) {
    const Parameter kept =
        create_state_beside(neighbour, "merged_counts", {std::ssize(reduction_.counts)}, float64);
    const Variable now = counts();
    const Variable earlier = where(count_ > 0, kept.variable(), 0);
    const Variable expected = earlier * sum(now);
    refuse_if(abs(now * sum(earlier) - expected) > kCountRounding * expected,
              "the terms of the loss have different counts, such as the valid labels and the "
              "samples, whose ratio changed from one batch to the next. Divide the sum of each "
              "term by one and the same count, or train on whole batches");
    assign(earlier + now, kept);
  }

  void check_guard(const Quotient& term) const {
    const Variable count = cast(ops::reshape_to(term.count, {}), float64);
    const Variable divisor = term.denominator.of(count);
    const Variable is_changed =
        abs(divisor - term.denominator.unguarded(count)) > kGuardShare * abs(divisor);
    const Variable is_merged = logical_or(count_ > 0, k_steps_ > 1);
    refuse_if(logical_and(logical_and(is_changed, is_merged), any(term.numerator)),
              "the count of a mean is below its minimum in this batch, and the loss has other "
              "terms beside that mean. Divide all terms by one and the same count and use the "
              "optimizer's weight_decay for a penalty, or train on whole batches");
  }

  void make_counters(const Parameter& neighbour) {
    count_ = create_state_beside(neighbour, "merged_batches", {}, int64);
    total_weight_ = create_state_beside(neighbour, "merged_weight", {}, float64);
    shared_state = {{"merged_batches", count_}, {"merged_weight", total_weight_}};
  }

  Parameter accumulator(const Parameter& parameter) {
    NamedParameters& state = parameter_state[parameter.name()];
    if (state.empty()) {
      const DType dtype = parameter.dtype() == float64 ? float64 : float32;
      state.emplace_back("merged_gradient", create_state_beside(parameter, "merged_gradient",
                                                                parameter.shape(), dtype));
    }
    return state.front().second;
  }

  GradientAccumulation next_accumulation(const Variable& ends) const {
    if (!reduction_.is_mean) return {};
    const Variable earlier = total_weight_.variable();
    const Variable weight = sum(counts());
    assign(where(ends, 0, earlier + weight), total_weight_);
    const Denominator& denominator = reduction_.denominator;
    return {where(count_ > 0, denominator.of(earlier), 0), denominator.of(weight),
            denominator.of(earlier + weight)};
  }

  /// It has storage of its own, so that one write reaches every scope.
  Parameter k_steps_ =
      Access::parameter(std::make_shared<ir::Slot>(ir::Slot{.name = unique_name("k_steps"),
                                                            .dtype = int64,
                                                            .attr = {.trainable = false},
                                                            .cell = std::make_shared<Cell>()}));
  Parameter count_;
  Parameter total_weight_;

  // From the latest loss, until its update is built.
  std::weak_ptr<ir::Graph> program_;
  LossReduction reduction_;
  /// Why the latest loss cannot be merged, if it cannot.
  std::string problem_;

  /// The parameters of the latest update.
  std::vector<Parameter> updated_;
  std::optional<Program> flush_;
};

GradientMerge::GradientMerge(const Optimizer& inner, std::int64_t k_steps)
    : GradientMerge(inner, std::make_shared<Merger>()) {
  set_k_steps(k_steps);
}

GradientMerge::GradientMerge(const Optimizer& inner, std::shared_ptr<Merger> merger)
    : Optimizer(Wrapper::around(inner, merger)), merger_(std::move(merger)) {
  for (const auto& wrapper : inner.wrappers_) {
    if (dynamic_cast<const Merger*>(wrapper.get()) != nullptr)
      fail("this optimizer merges gradients already");
  }
}

void GradientMerge::set_k_steps(std::int64_t k_steps) const { merger_->set_k_steps(k_steps); }

std::int64_t GradientMerge::pending() const { return merger_->pending(); }

Program GradientMerge::flush_program() const {
  return merger_->flush_program([&](const Update& update) { apply(update, 1); });
}

}  // namespace oarlock::optimizer

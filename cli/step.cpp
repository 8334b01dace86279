#include "step.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "oarlock/nn/functional.h"
#include "optimizers.h"

namespace oarlock::cli {

Step::Step(const CompileFlags& flags)
    : workload_(models::workload(flags.model)), amp_(amp_config(flags.amp)) {
  const ProgramGuard guard(main_, startup_);
  network_ = workload_.network(workload_.task);
  if (workload_.text) {
    input_ = data("ids", {"B", "T"}, int64);
    label_ = data("label", {"B", "T"}, int64);
  } else {
    Shape shape(workload_.batch_shape.begin(), workload_.batch_shape.end());
    shape.front() = "B";
    input_ = data("image", shape);
    label_ = data("label", {"B"}, int64);
  }
  logits_ = network_(input_);
  logits_.set_name("logits");
  loss_ = nn::functional::cross_entropy(logits_, label_);
  loss_.set_name("loss");
}

Program Step::training() const {
  const ProgramGuard guard(main_, startup_);
  const optimizer::Optimizer plain = make_optimizer(workload_);
  if (amp_) {
    amp::decorate(plain, *amp_).minimize(loss_);
  } else {
    plain.minimize(loss_);
  }
  return main_;
}

Program Step::prediction() const {
  Program test = main_.clone(true);
  if (amp_) amp::auto_cast(test, *amp_);
  return test;
}

void Step::initialize(const Place& place) const { Executor(place).run(startup_); }

Feed Step::feed(const std::vector<Tensor>& batch) const {
  return {{input_.name(), batch.at(0)}, {label_.name(), batch.at(1)}};
}

Ints Step::label_shape(const Ints& batch_shape) const {
  return {batch_shape.begin(), batch_shape.begin() + label_.rank()};
}

std::int64_t Step::weight_count() const {
  std::int64_t count = 0;
  for (const Parameter& weight : network_->parameters()) {
    count += element_count(Shape(weight.shape().begin(), weight.shape().end())).value();
  }
  return count;
}

BuildStrategy make_strategy(const CompileFlags& flags) {
  BuildStrategy strategy;
  for (const auto& [name, member] : BuildStrategy::switches()) {
    const bool on = std::ranges::count(flags.enable, name) > 0 ||
                    (member == &BuildStrategy::recompute && flags.recompute_budget_mib);
    const bool off = std::ranges::count(flags.disable, name) > 0;
    if (on && off) throw UsageError(fmt::format("the switch {} cannot be both on and off", name));
    if (on || off) strategy.*member = on;
  }
  if (flags.recompute_budget_mib) {
    strategy.recompute = true;
    strategy.recompute_budget_bytes = std::llround(*flags.recompute_budget_mib * (1 << 20));
  }
  return strategy;
}

Ints batch_shape_of(const CompileFlags& flags) {
  Ints shape = models::workload(flags.model).batch_shape;
  shape.front() = flags.batch_size.value_or(shape.front());
  return shape;
}

}  // namespace oarlock::cli

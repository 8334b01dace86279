#include <algorithm>
#include <numbers>

#include "nn/harness.h"

namespace oarlock::nn_test {
namespace {

namespace lr = optimizer::lr;
using optimizer::Optimizer;

Parameter weight_of(const Numbers& values, ParamAttr attr = {}) {
  attr.initializer = nn::initializer::Assign(floats({std::ssize(values)}, values));
  return create_parameter({std::ssize(values)}, float32, attr);
}

/// Minimises half the sum of squares, so each weight's gradient is the weight itself.
Program descent(const Optimizer& optimizer, const std::vector<Parameter>& weights,
                const Program& startup = {}) {
  Program main;
  const ProgramGuard guard(main, startup);
  Variables terms;
  for (const Parameter& weight : weights) terms.push_back(sum(square(weight)) / 2);
  optimizer.minimize(add_n(terms));
  return main;
}

void run(const Program& program, int steps = 1) {
  const Executor executor;
  for (int step = 0; step < steps; ++step) executor.run(program);
}

/// `rule` gets the weight and the step's number, from 1.
void expect_trajectory(const Optimizer& optimizer, const std::function<double(double, int)>& rule) {
  const Parameter weight = weight_of({-1.5});
  const Program program = descent(optimizer, {weight});
  double expected = -1.5;
  for (int step = 1; step <= 4; ++step) {
    run(program);
    expected = rule(expected, step);
    expect_near(weight.value(), {expected});
  }
}

TEST(Optimizer, SgdDecaysByL1OrL2) {
  expect_trajectory(optimizer::SGD(0.1, {.weight_decay = 0.5}),
                    [](double p, int) { return p - 0.1 * 1.5 * p; });
  expect_trajectory(optimizer::SGD(0.1, {.weight_decay = regularizer::L1Decay(0.5)}),
                    [](double p, int) { return p - 0.1 * (p - 0.5); });
}

TEST(Optimizer, MomentumFollowsItsFormula) {
  for (const bool nesterov : {false, true}) {
    double velocity = 0;
    expect_trajectory(optimizer::Momentum(0.1, {.momentum = 0.8, .use_nesterov = nesterov}),
                      [&](double p, int) {
                        velocity = 0.8 * velocity + p;
                        return p - 0.1 * (nesterov ? p + 0.8 * velocity : velocity);
                      });
  }
}

auto adam_rule(double l2, double decay) {
  return [=, m = 0.0, v = 0.0](double p, int t) mutable {
    const double g = p + l2 * p;
    m = 0.8 * m + 0.2 * g;
    v = 0.9 * v + 0.1 * g * g;
    const double direction =
        m / (1 - std::pow(0.8, t)) / (std::sqrt(v / (1 - std::pow(0.9, t))) + 0.5);
    return p * (1 - 0.1 * decay) - 0.1 * direction;
  };
}

TEST(Optimizer, AdamCouplesItsDecayAndAdamWDoesNot) {
  expect_trajectory(
      optimizer::Adam(0.1, {.beta1 = 0.8, .beta2 = 0.9, .epsilon = 0.5, .weight_decay = 0.3}),
      adam_rule(0.3, 0));
  optimizer::AdamWOptions options{.beta1 = 0.8, .beta2 = 0.9, .epsilon = 0.5, .weight_decay = 0.3};
  expect_trajectory(optimizer::AdamW(0.1, options), adam_rule(0, 0.3));
  options.apply_decay_param_fun = [](const std::string&) { return false; };
  expect_trajectory(optimizer::AdamW(0.1, options), adam_rule(0, 0));
}

TEST(Optimizer, GroupsAndAttributesSetEachWeightsStep) {
  const Parameter plain = weight_of({1});
  const Parameter fast = weight_of({1}, {.learning_rate = 2});
  const Parameter own_decay = weight_of({1}, {.regularizer = regularizer::L2Decay(3)});
  const Parameter frozen = weight_of({1}, {.trainable = false});
  const Parameter unlisted = weight_of({1});
  const std::vector<optimizer::ParameterGroup> groups = {
      {.params = {plain, own_decay, frozen}},
      {.params = {fast}, .learning_rate = 3, .weight_decay = 0.0}};
  run(descent(optimizer::SGD(0.1, {.parameters = groups, .weight_decay = 1}),
              {plain, fast, own_decay, frozen, unlisted}));
  expect_near(plain.value(), {0.8});
  expect_near(fast.value(), {0.4});
  expect_near(own_decay.value(), {0.6});
  expect_near(frozen.value(), {1});
  expect_near(unlisted.value(), {1});
  expect_refusal([&] { optimizer::SGD(0.1, {.parameters = std::vector{groups[0], groups[0]}}); },
                 "two groups");
  EXPECT_THROW(descent(optimizer::SGD(), {frozen}), Error);
}

TEST(Optimizer, ClipsBeforeDecayAndOnlyWhereNeeded) {
  const auto expect_clipped = [](const nn::GradientClip& clip, const Numbers& gradients) {
    const Parameter first = weight_of({3, -4});
    const Parameter second = weight_of({12});
    const Parameter exempt = weight_of({100}, {.need_clip = false});
    // At this rate and decay, what is left of a weight is minus its clipped gradient.
    run(descent(optimizer::SGD(1, {.weight_decay = 1, .grad_clip = clip}),
                {first, second, exempt}));
    expect_near(first.value(), {-gradients[0], -gradients[1]});
    expect_near(second.value(), {-gradients[2]});
    expect_near(exempt.value(), {-100});
  };
  expect_clipped(nn::ClipGradByValue(3.5), {3, -3.5, 3.5});
  expect_clipped(nn::ClipGradByNorm(6), {3, -4, 6});
  expect_clipped(nn::ClipGradByGlobalNorm(6.5), {1.5, -2, 6});
  expect_clipped(nn::ClipGradByGlobalNorm(14), {3, -4, 12});
}

TEST(Optimizer, TwoProgramsShareTheMoments) {
  const Optimizer momentum = optimizer::Momentum(0.5, {.momentum = 0.5});
  const Parameter weight = weight_of({1});
  run(descent(momentum, {weight}));
  run(descent(momentum, {weight}));
  expect_near(momentum.state_of(weight).at(0).second.value(), {1});
  expect_near(weight.value(), {0});
}

TEST(Optimizer, ANewRateReachesEveryScope) {
  const Program startup;
  const Parameter weight = [&] {
    const ProgramGuard guard(Program(), startup);
    return weight_of({1});
  }();
  const Optimizer momentum = optimizer::Momentum(0.5);
  const Program program = descent(momentum, {weight}, startup);
  for (const double rate : {0.25, 0.125}) {
    const ScopeGuard guard{Scope()};
    run(startup);
    momentum.set_lr(rate);
    run(program);
    expect_near(weight.value(), {1 - rate});
  }
  expect_refusal([&] { momentum.set_lr(-1); }, "not negative");
  EXPECT_EQ(momentum.get_lr(), 0.125);
}

TEST(Optimizer, ATestCloneDropsTheUpdateAndTheRate) {
  const Program program = descent(optimizer::Adam(), {weight_of({1}, {.learning_rate = 2})});
  const auto count = [](const Program& of, Role role) {
    return std::ranges::count(of.ops(), role, &Operation::role);
  };
  for (const Role role : {Role::optimize, Role::schedule}) {
    EXPECT_GT(count(program, role), 0);
    EXPECT_EQ(count(program.clone(true), role), 0);
  }
}

TEST(Optimizer, ResumesFromItsStateDict) {
  const Parameter weight = weight_of({1, -2});
  const auto make = [] { return optimizer::Adam(lr::ExponentialDecay(0.1, 0.5)); };
  const Optimizer first = make();
  const Program program = descent(first, {weight});
  run(program, 2);
  first.schedule()->step();
  StateDict saved = first.state_dict();
  const Tensor halfway = weight.value();
  run(program, 2);
  const Numbers unbroken = numbers(weight.value());

  const Optimizer second = make();
  const Program resumed = descent(second, {weight});
  second.set_state_dict(saved);
  saved["last_epoch"] = Tensor({}, Ints{7});
  saved.erase(weight.name() + ".moment2");
  expect_refusal([&] { second.set_state_dict(saved); }, "moment2");
  weight.set_value(halfway);
  run(resumed, 2);
  EXPECT_EQ(numbers(weight.value()), unbroken);
}

void expect_rates(const lr::LRScheduler& schedule, const Numbers& rates) {
  for (const double rate : rates) {
    EXPECT_NEAR(schedule.last_lr(), rate, 1e-12) << "at step " << schedule.last_epoch();
    schedule.step();
  }
}

TEST(Schedule, FollowsItsFormula) {
  const double root = std::numbers::sqrt2;
  expect_rates(lr::StepDecay(1, 2, 0.5), {1, 1, 0.5, 0.5, 0.25});
  expect_rates(lr::MultiStepDecay(1, {1, 4}), {1, 0.1, 0.1, 0.1, 0.01});
  expect_rates(lr::PiecewiseDecay({2, 3}, {5, 6, 7}), {5, 5, 6, 7, 7});
  expect_rates(lr::ExponentialDecay(8, 0.5), {8, 4, 2});
  expect_rates(lr::CosineAnnealingDecay(5, 4, 1), {5, 3 + root, 3, 3 - root, 1, 3 - root});
  expect_rates(lr::LinearWarmup(7, 2, 1, 3), {1, 2, 7, 7});
  expect_rates(lr::LinearWarmup(lr::ExponentialDecay(4, 0.5), 2, 0, 4), {0, 2, 4, 2, 1});
  expect_rates(lr::PolynomialDecay(5, 2, 1, 2), {5, 2, 1, 1});
  expect_rates(lr::PolynomialDecay(5, 2, 1, 1, true), {5, 3, 1, 2, 1});
  expect_rates(lr::LambdaDecay(2, [](std::int64_t n) { return static_cast<double>(n); }),
               {0, 2, 4});
  expect_refusal([] { lr::MultiStepDecay(1, {4, 1}); }, "must increase");
  expect_refusal([] { lr::StepDecay(1, 0); }, "step_size");
}

struct Halving : lr::LRScheduler {
  double rate_at(std::int64_t epoch) const override { return std::pow(0.5, epoch + 1); }
};

TEST(Schedule, AdvancesOnlyByStep) {
  const Halving schedule;
  const Optimizer sgd = optimizer::SGD(schedule);
  const Parameter weight = weight_of({16});
  const Program program = descent(sgd, {weight});
  run(program, 2);
  expect_near(weight.value(), {4});
  schedule.step();
  run(program);
  expect_near(weight.value(), {3});
  EXPECT_EQ(sgd.get_lr(), 0.25);
  expect_refusal([&] { sgd.set_lr(1); }, "schedule");
}

}  // namespace
}  // namespace oarlock::nn_test

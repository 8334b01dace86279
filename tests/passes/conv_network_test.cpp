// The passes around batch norm and depthwise convolution, on whole training steps.
#include <gmock/gmock.h>

#include <array>

#include "oarlock/models.h"
#include "oarlock/oarlock.h"
#include "passes/harness.h"

namespace oarlock::pass_test {
namespace {

namespace F = nn::functional;

constexpr std::array kSwitches = {&BuildStrategy::fuse_relu_depthwise_conv,
                                  &BuildStrategy::fuse_resunit, &BuildStrategy::fuse_bn_add_act_ops,
                                  &BuildStrategy::fuse_bn_act_ops};
constexpr unsigned kAll = 15;

BuildStrategy with_switches(unsigned bits) {
  BuildStrategy strategy{.debug_checks = true};
  for (std::size_t i = 0; i < kSwitches.size(); ++i) strategy.*kSwitches[i] = (bits >> i & 1U) != 0;
  return strategy;
}

nn::Sequential conv_norm(std::int64_t in, std::int64_t out, std::int64_t kernel,
                         std::int64_t stride = 1, std::int64_t groups = 1) {
  return {nn::Conv2D(in, out, kernel,
                     {.stride = stride, .padding = kernel / 2, .groups = groups, .bias = false}),
          nn::BatchNorm2D(out, {.weight_attr = {.initializer = nn::initializer::Uniform(-2, 2)},
                                .bias_attr = {.initializer = nn::initializer::Uniform(-1, 1)}})};
}

/// Every kind of unit. `twice` is called in both branches of one unit.
struct Network : nn::Layer {
  nn::Sequential stem = add_sublayer("stem", conv_norm(3, 5, 3));
  nn::Sequential body = add_sublayer("body", conv_norm(5, 6, 3, 2));
  nn::Sequential skip = add_sublayer("skip", conv_norm(5, 6, 1, 2));
  nn::Sequential expand = add_sublayer("expand", conv_norm(6, 9, 1));
  nn::Sequential filter = add_sublayer("filter", conv_norm(9, 9, 3, 1, 9));
  nn::Sequential project = add_sublayer("project", conv_norm(9, 6, 1));
  nn::Sequential twice = add_sublayer("twice", conv_norm(6, 6, 1));
  nn::Conv separable = add_sublayer("separable", nn::Conv2D(6, 6, 3, {.stride = 2, .groups = 6}));

  Variable forward(const Variable& image) const override {
    Variable x = F::relu(stem(image));
    x = F::relu(body(x) + skip(x));
    x = x + project(F::relu6(filter(F::relu6(expand(x)))));
    return separable(F::relu6(twice(x) + twice(tanh(x))));
  }
};

class ConvNetwork : public testing::Test {
 protected:
  void build(bool train = true) {
    const ProgramGuard guard(main_, startup_);
    loss_ = mean(square(network_(data("x", {-1, 3, 6, 6}))));
    names_ = {loss_.name()};
    for (const auto& [name, state] : network_.named_state()) names_.push_back(state.name());
    if (train) add_optimizer(main_);
  }

  void add_optimizer(const Program& program) const {
    const ProgramGuard guard(program, startup_);
    optimizer::SGD(0.01).minimize(loss_);
  }

  /// What the last step fetches.
  std::vector<Tensor> run(const Program& program, const BuildStrategy& strategy, const Names& names,
                          const Place& place = CPUPlace(2), int steps = 2) const {
    const Executor executor(place);
    const Scope scope;
    executor.run(startup_, {}, {}, scope);
    const CompiledProgram compiled(program, strategy);
    std::vector<Tensor> results;
    for (int step = 0; step < steps; ++step)
      results = executor.run(compiled, {{"x", image_}}, {names.begin(), names.end()}, scope);
    return results;
  }

  std::vector<Tensor> reference(const Program& program, const Names& names, int steps = 2) const {
    return run(program, BuildStrategy::none(), names, ReferencePlace(), steps);
  }

  void expect_agreement(const Program& program, const std::vector<unsigned>& choices) const {
    const std::vector<Tensor> expected = reference(program, names_);
    for (const unsigned bits : choices) {
      SCOPED_TRACE(bits);
      expect_close(run(program, with_switches(bits), names_), expected, names_);
    }
  }

  static Tensor random_image() {
    const Program program;
    const ProgramGuard guard(program);
    data("x", {4, 3, 6, 6});
    return random_feed(ir::Access::graph(program)).at("x");
  }

  Network make_network() const {
    seed(1);
    const ProgramGuard guard(main_, startup_);
    return {};
  }

  Program main_;
  Program startup_;
  Network network_ = make_network();
  Tensor image_ = random_image();
  Variable loss_;
  Names names_;
};

TEST_F(ConvNetwork, TrainsAlikeUnderEachChoiceOfSwitches) {
  build();
  expect_agreement(main_, {0, 1, 2, 3, 4, 5, 8, 9, 12, 13, 14, kAll});
}

TEST_F(ConvNetwork, EvaluatesAlike) {
  build();
  expect_agreement(main_.clone(true), {1, 2, 12, kAll});
}

TEST_F(ConvNetwork, TrainsAlikeWithFrozenParts) {
  for (const nn::Sequential& layer : {network_.stem, network_.body, network_.expand})
    layer.freeze();
  network_.expand.eval();
  network_.filter.eval();
  network_.skip.eval();
  build();
  expect_agreement(main_, {1, 2, 12, kAll});
}

TEST_F(ConvNetwork, GivesAnyValueAfterTheStrategyIsApplied) {
  build();
  Names images;
  for (const Variable& variable : main_.list_vars()) {
    if (variable.rank() == 4 && !variable.dim(0).is_known()) images.push_back(variable.name());
  }
  const std::vector<Tensor> expected = reference(main_, images, 1);
  const Program fused = main_.clone();
  const BuildStrategy rest = apply_build_strategy(fused, startup_, with_switches(kAll));
  for (const char* op : {"fused_resunit", "fused_depthwise", "fused_batch_norm_grad"})
    EXPECT_THAT(to_string(fused), testing::HasSubstr(op));
  expect_close(run(fused, rest, names_), reference(main_, names_), names_);
  for (std::size_t i = 0; i < images.size(); ++i)
    expect_close(run(fused, rest, {images[i]}, CPUPlace(1), 1), {expected[i]}, {images[i]});

  expect_close(run(fused.clone(true), rest, names_), reference(main_.clone(true), names_), names_);
  apply_build_strategy(fused, startup_, with_switches(kAll));
  expect_close(run(fused, rest, names_), reference(main_, names_), names_);
}

TEST_F(ConvNetwork, CanBeDifferentiatedAfterTheStrategyIsApplied) {
  build(false);
  const Program fused = main_.clone();
  apply_build_strategy(fused, startup_, with_switches(kAll));
  add_optimizer(fused);
  add_optimizer(main_);
  expect_close(run(fused, with_switches(kAll), names_), reference(main_, names_), names_);
}

TEST_F(ConvNetwork, LeavesTheRunningStatisticsOnAnEmptyBatch) {
  build(false);
  image_ = Tensor(Ints{0, 3, 6, 6});
  names_.erase(names_.begin());
  expect_agreement(main_, {12, kAll});
}

TEST(ConvModels, EachSwitchRewritesMobileNetAndTogetherTheyShrinkItsArena) {
  const Program main;
  const ProgramGuard guard(main, Program());
  const Variable loss = mean(models::mobilenetv2()(data("x", {32, 3, 32, 32})));
  optimizer::SGD(0.01).minimize(loss);
  const auto compile = [&](unsigned bits) {
    BuildStrategy strategy = with_switches(bits);
    strategy.debug_checks = strategy.recompute_cheap_activations = false;
    return Executor().compile(CompiledProgram(main, strategy), {{"x", {32, 3, 32, 32}}}, {loss});
  };
  const CompileReport plain = compile(0);
  for (const unsigned bits : {1, 2, 4, 8})
    EXPECT_LT(compile(bits).kernels.size(), plain.kernels.size()) << bits;
  EXPECT_LT(compile(kAll).arena_bytes, plain.arena_bytes * 0.8);
}

}  // namespace
}  // namespace oarlock::pass_test

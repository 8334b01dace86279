#include <algorithm>

#include "oarlock/nn.h"
#include "oarlock/optimizer.h"
#include "runtime/overlap_checker.h"

namespace oarlock::checks {
namespace {

class OptimizerFusion : public InProgram {
 protected:
  // No size is a multiple of a vector's width, one layer is called twice, and there are two rates.
  void expect_fused_equals_separate(const optimizer::Optimizer& optimizer, const std::string& op) {
    const nn::Linear shared(131, 131);
    const nn::Sequential network{nn::Linear(7, 131, {.weight_attr = {.learning_rate = 0.5}}),
                                 shared, nn::Tanh(), shared,
                                 nn::Linear(131, 3, {.bias_attr = {.learning_rate = 0.5}})};
    const Variable loss = mean(square(network(data("x", {-1, 7}))));
    optimizer.minimize(loss);

    const CompiledProgram fused(main, {.fuse_all_optimizer_ops = true, .debug_checks = true});
    const StateDict actual = train(fused, network);
    const StateDict expected = train(CompiledProgram(main), network);
    for (const auto& [name, value] : expected)
      EXPECT_TRUE(same_bits(actual.at(name), value)) << name;
    EXPECT_EQ(std::ranges::count(fused.report().kernels, op + "_update", &KernelReport::name), 2);
    EXPECT_EQ(pass_named(fused.report(), "fuse_" + op + "_op_pass").rewrites, 6);
    EXPECT_EQ(pass_named(fused.report(), "coalesce_grad_tensor_pass").rewrites, 6);
    EXPECT_TRUE(
        no_live_buffers_overlap(main, {.fuse_all_optimizer_ops = true}, {{"x", {5, 7}}}, {loss}));
  }

  StateDict train(const CompiledProgram& program, const nn::Layer& network) {
    executor.run(startup);
    for (unsigned step = 0; step < 3; ++step)
      executor.run(program, {{"x", random_tensor({5, 7}, step)}});
    return network.state_dict();
  }
};

TEST_F(OptimizerFusion, Sgd) { expect_fused_equals_separate(optimizer::SGD(0.1), "sgd"); }

TEST_F(OptimizerFusion, Momentum) {
  expect_fused_equals_separate(
      optimizer::Momentum(0.1, {.use_nesterov = true, .weight_decay = 0.01}), "momentum");
}

TEST_F(OptimizerFusion, AdamWithClipping) {
  expect_fused_equals_separate(optimizer::AdamW(0.01, {.grad_clip = nn::ClipGradByGlobalNorm(0.1)}),
                               "adam");
}

}  // namespace
}  // namespace oarlock::checks

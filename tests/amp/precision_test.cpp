#include <algorithm>
#include <cmath>

#include "amp/config.h"
#include "device/cell.h"
#include "ir/graph.h"
#include "ir/slot.h"
#include "models/workloads.h"
#include "oarlock/amp.h"
#include "oarlock/lazy.h"
#include "oarlock/models.h"
#include "oarlock/nn.h"
#include "ops/precision.h"
#include "runtime/place.h"
#include "runtime/prologue.h"
#include "support/checks.h"
#include "support/remote_device.h"

namespace oarlock::checks {
namespace {

namespace F = nn::functional;
using amp::Level;

Parameter weight(const Tensor& value) {
  return create_parameter(value.shape(), float32, {.initializer = nn::initializer::Assign(value)});
}

Tensor rounded(const Tensor& value, DType dtype = bfloat16) {
  return value.converted(dtype).converted(float32);
}

/// The distance between two lists of tensors, as a share of the second's length.
double relative_error(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) {
  double error = 0;
  double length = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    for (std::int64_t j = 0; j < expected[i].size(); ++j) {
      error += std::pow(actual[i].at(j) - expected[i].at(j), 2);
      length += std::pow(expected[i].at(j), 2);
    }
  }
  return std::sqrt(error / length);
}

/// The ops of the forward pass that have a 16-bit precision.
std::vector<std::string> half_ops(const Program& program) {
  std::vector<std::string> names;
  for (const ir::Node& node : ir::Access::graph(program).nodes) {
    if (node.role == Role::forward && is_half(ops::precision_of(node)))
      names.emplace_back(node.op->name);
  }
  return names;
}

using Build = Variable (*)(Feed&);

Variable fed(Feed& feed, const std::string& name, const Tensor& value) {
  feed[name] = value;
  return data(name, Shape(value.shape().begin(), value.shape().end()), value.dtype());
}

Variable residual_loss(Feed& feed) {
  const Variable x = fed(feed, "x", random_tensor({8, 3, 8, 8}, 1));
  const auto unit = [](const Variable& input, std::int64_t groups) {
    const nn::Conv conv = nn::Conv2D(input.dim(1).value(), 16, 3, {.padding = 1, .groups = groups});
    return nn::BatchNorm2D(16)(conv(input));
  };
  const Variable stem = F::relu(unit(x, 1));
  const Variable block = F::relu(stem + unit(F::relu6(unit(stem, 1)), 16));
  return F::cross_entropy(nn::Linear(1024, 5)(flatten(block, 1)),
                          fed(feed, "y", random_indices({8}, 5, 2)));
}

Variable transformer_loss(Feed& feed) {
  const nn::AnyLayer network = models::gpt(
      {.vocabulary = 32, .context = 32, .width = 32, .heads = 2, .blocks = 2, .dropout = 0.1});
  return F::cross_entropy(network(fed(feed, "x", random_indices({4, 32}, 32, 1))),
                          fed(feed, "y", random_indices({4, 32}, 32, 2)));
}

// Tied weights, attention written out, and the gradients that compare a result with something.
Variable handwritten_loss(Feed& feed) {
  const Variable x = fed(feed, "x", random_tensor({2, 2, 8, 16}, 1));
  const Variable w = weight(random_tensor({16, 16}, 2)).variable();
  const Variable q = clip(matmul(x, w), -0.7, 0.7);
  const Variable k = tanh(matmul(x, transpose(w, {1, 0})));
  const Variable mixed = matmul(F::softmax(matmul(q, k, false, true) * 0.25), q);
  const Variable shifted = mixed - amax(matmul(mixed, w), {-1}, true);
  return mean(square(matmul(shifted, w)));
}

struct Step {
  Step(Build build, const amp::Config& config) {
    const ProgramGuard guard(main, startup);
    seed(1);
    loss = build(feed);
    for (const auto& entry : amp::decorate(optimizer::SGD(0.1), config).minimize(loss)) {
      gradients.emplace_back(entry.gradient);
    }
  }

  std::vector<Tensor> run(const Place& place = CPUPlace(2),
                          const BuildStrategy& strategy = checked_strategy()) const {
    const Executor executor(place);
    const Scope scope;
    executor.run(startup, {}, {}, scope);
    return executor.run(CompiledProgram(main, strategy), feed, gradients, scope);
  }

  CompileReport compile() const {
    std::map<std::string, Ints> shapes;
    for (const auto& [name, tensor] : feed) shapes[name] = tensor.shape();
    return Executor(CPUPlace(2)).compile(CompiledProgram(main), shapes, {loss});
  }

  Program main;
  Program startup;
  Feed feed;
  Variable loss;
  FetchList gradients;
};

TEST(MixedPrecision, GradientsAreCloseToFloat32) {
  // A ReLU whose input is near zero may switch, which costs more than rounding does.
  for (const auto& [build, roundings] : {std::pair<Build, double>{residual_loss, 32},
                                         {transformer_loss, 4},
                                         {handwritten_loss, 32}}) {
    const std::vector<Tensor> exact = Step(build, {.level = Level::O0}).run();
    for (const Level level : {Level::O1, Level::O2}) {
      for (const auto& [dtype, unit] : {std::pair{bfloat16, 0x1p-8}, {float16, 0x1p-11}}) {
        SCOPED_TRACE(testing::Message() << to_string(dtype) << " O" << static_cast<int>(level));
        const Step step(build, {.level = level, .dtype = dtype, .init_loss_scaling = 1});
        for (const auto& found : {step.run(), step.run(CPUPlace(1), BuildStrategy::none())}) {
          EXPECT_LT(relative_error(found, exact), roundings * unit);
          EXPECT_GT(relative_error(found, exact), unit / 16);
        }
      }
    }
  }
}

TEST(MixedPrecision, RunsOnTheReferenceBackend) {
  EXPECT_LT(relative_error(Step(handwritten_loss, {.level = Level::O2}).run(ReferencePlace()),
                           Step(handwritten_loss, {.level = Level::O0}).run()),
            32 * 0x1p-8);
}

TEST(MixedPrecision, LeavesTheFusionsTheirPatterns) {
  for (const auto& [build, pass] :
       {std::pair<Build, const char*>{residual_loss, "fuse_resunit_pass"},
        {residual_loss, "fuse_relu_depthwise_conv_pass"},
        {transformer_loss, "recompute_cheap_activations_pass"},
        {handwritten_loss, "fuse_dot_product_attention_pass"}}) {
    const std::int64_t plain =
        pass_named(Step(build, {.level = Level::O0}).compile(), pass).rewrites;
    EXPECT_GT(plain, 0) << pass;
    EXPECT_GE(pass_named(Step(build, {.level = Level::O2}).compile(), pass).rewrites, plain)
        << pass;
  }
}

std::int64_t training_arena(const std::string& name, Level level) {
  const models::Workload& workload = *models::find_workload(name);
  const Program program;
  const ProgramGuard guard(program, Program());
  const Ints& shape = workload.batch_shape;
  const Ints labels = workload.text ? shape : Ints{shape[0]};
  const Variable x = data("x", ir::to_shape(shape), workload.text ? int64 : float32);
  const Variable loss =
      F::cross_entropy(workload.network(workload.task)(x), data("y", ir::to_shape(labels), int64));
  amp::decorate(optimizer::Adam(), {.level = level}).minimize(loss);
  return Executor(CPUPlace(2))
      .compile(CompiledProgram(program), {{"x", shape}, {"y", labels}}, {loss})
      .arena_bytes;
}

TEST(MixedPrecision, O2ShrinksTheArena) {
  for (const char* name : {"gpt", "resnet18"}) {
    EXPECT_LE(100 * training_arena(name, Level::O2), 65 * training_arena(name, Level::O0)) << name;
  }
}

class AutoCast : public InProgram {
 protected:
  AutoCast() {
    hidden.set_name("hidden");
    feed = {{"x", random_tensor({4, 8}, 3)}};
  }

  std::vector<std::string> half_ops_with(const amp::Config& config) const {
    const Program copy = main.clone();
    amp::auto_cast(copy, config);
    return half_ops(copy);
  }

  Parameter first = weight(random_tensor({8, 8}, 1));
  Parameter second = weight(random_tensor({8, 1}, 2));
  Variable x = data("x", {-1, 8});
  Variable product = matmul(x, first);
  Variable hidden = tanh(product);
  Variable output = matmul(F::gelu(F::softmax(hidden)), second);
  Variable loss = mean(square(output - 1));
  Feed feed;
};

TEST_F(AutoCast, FollowsTheLevelAndTheLists) {
  using Names = std::vector<std::string>;
  EXPECT_EQ(half_ops_with({.level = Level::O0}), Names{});
  EXPECT_EQ(half_ops_with({}), (Names{"matmul", "tanh", "matmul"}));
  EXPECT_EQ(half_ops_with({.level = Level::O2}), (Names{"matmul", "tanh", "gelu", "matmul"}));
  EXPECT_EQ(half_ops_with({.custom_white_list = {"softmax"}}),
            (Names{"matmul", "tanh", "softmax", "gelu", "matmul"}));
  EXPECT_EQ(half_ops_with({.custom_black_list = {"matmul_v2"}}), Names{});
  EXPECT_EQ(half_ops_with({.custom_black_varnames = {"hidden"}}), (Names{"matmul", "matmul"}));
  EXPECT_EQ(half_ops_with({.custom_black_varnames = {second.name()}}), (Names{"matmul", "tanh"}));
}

TEST_F(AutoCast, ASecondTimeChangesNothing) {
  amp::auto_cast(main, {.level = Level::O2});
  const std::string once = to_string(main);
  amp::auto_cast(main, {.level = Level::O2});
  EXPECT_EQ(to_string(main), once);
}

TEST_F(AutoCast, KeepsVariablesAndTheirGradients) {
  const Program plain = main.clone();
  amp::decorate(optimizer::SGD(0), {.level = Level::O2}).minimize(loss);
  executor.run(startup);
  const std::vector<Tensor> found = executor.run(main, feed, {product, "hidden", "hidden@GRAD"});
  EXPECT_TRUE(same_bits(found[0], rounded(found[0])));
  const ProgramGuard guard(plain);
  const Variable gradient = gradients({loss}, {hidden})[0];
  EXPECT_LT(relative_error(found, executor.run(plain, feed, {product, hidden, gradient})), 0x1p-7);
}

TEST_F(AutoCast, RespectsStopGradient) {
  hidden.set_stop_gradient(true);
  const auto found = amp::decorate(optimizer::SGD(), {.level = Level::O2}).minimize(loss);
  ASSERT_EQ(found.size(), 1);
  EXPECT_EQ(found[0].parameter, second);
}

TEST_F(AutoCast, EvalProgramsFollowTheTrainedWeights) {
  const Program before = main.clone(true);
  const Program plain = main.clone();
  const Scope plain_scope;
  {
    const ProgramGuard guard(plain);
    optimizer::SGD(0.1).minimize(loss);
  }
  executor.run(startup, {}, {}, plain_scope);
  for (int step = 0; step < 20; ++step) executor.run(plain, feed, {}, plain_scope);
  const double expected = executor.run(before, feed, {loss}, plain_scope)[0].item();

  const auto optimizer = amp::decorate(optimizer::SGD(0.1), {.level = Level::O2});
  optimizer.minimize(loss);
  EXPECT_TRUE(refused([&] { optimizer.amp_init(); }, {"startup"}));
  executor.run(startup);
  optimizer.amp_init({}, before);
  const Program after = main.clone(true);
  EXPECT_EQ(half_ops(before), half_ops(after));
  const double initial = executor.run(after, feed, {loss})[0].item();
  for (int step = 0; step < 20; ++step) executor.run(main, feed);
  const Tensor trained = executor.run(after, feed, {loss})[0];
  EXPECT_NEAR(trained.item(), expected, (initial - expected) / 32);
  EXPECT_TRUE(same_bits(executor.run(before, feed, {loss})[0], trained));
}

TEST_F(AutoCast, RefusesWhatItCannotFollow) {
  const auto parsing = [](const std::string& key, const amp::Setting& value) {
    return [=] { amp::parse_config({{key, value}}); };
  };
  using Names = std::vector<std::string>;
  EXPECT_TRUE(refused(parsing("levle", std::string("O2")), {"'levle'", "level, dtype"}));
  EXPECT_TRUE(refused(parsing("level", std::string("O3")), {"O3"}));
  EXPECT_TRUE(refused(parsing("dtype", std::string("float32")), {"bfloat16 or float16"}));
  EXPECT_TRUE(refused(parsing("custom_white_list", Names{"matmull"}), {"'matmull'"}));
  EXPECT_TRUE(refused(parsing("init_loss_scaling", 0.0), {"init_loss_scaling"}));
  EXPECT_TRUE(refused(parsing("incr_every_n_steps", 2.5), {"whole number"}));
  EXPECT_TRUE(refused(parsing("decr_every_n_nan_or_inf", 0.0), {"at least 1"}));
  EXPECT_TRUE(refused(parsing("incr_ratio", 1.0), {"above 1"}));
  EXPECT_TRUE(refused(parsing("decr_ratio", true), {"a number"}));
  EXPECT_TRUE(refused(
      [&] { amp::auto_cast(main, {.custom_white_list = {"relu"}, .custom_black_list = {"clip"}}); },
      {"both"}));
  const auto optimizer = amp::decorate(optimizer::SGD(), {.custom_black_varnames = {"hiden"}});
  EXPECT_TRUE(refused([&] { optimizer.minimize(loss); }, {"'hiden'"}));
  EXPECT_TRUE(refused([&] { optimizer.amp_init(); }, {"minimize"}));
}

using MasterWeights = InProgram;

TEST_F(MasterWeights, KeepUpdatesThat16BitsWouldLose) {
  const Parameter w = weight(Tensor::full({1, 1}, 1));
  const Variable y = matmul(ones({1, 1}), w);
  amp::decorate(optimizer::SGD(0x1p-12), {.level = Level::O2}).minimize(sum(y));
  executor.run(startup);
  for (int step = 0; step < 40; ++step) {
    const double master = 1 - step * 0x1p-12;
    ASSERT_EQ(w.value().item(), master);
    ASSERT_EQ(executor.run(main, {}, {y})[0].item(), Tensor::full({}, master, bfloat16).item());
  }
}

TEST_F(MasterWeights, TheStoredCopyFollowsEveryChange) {
  const Parameter w = weight(Tensor::full({1, 1}, 1.001));
  const Variable seen = matmul(ones({1, 1}), w) * 1;
  amp::auto_cast(main, {.level = Level::O2});
  const auto run = [&] { return executor.run(main, {}, {seen})[0].item(); };
  executor.run(startup);
  EXPECT_EQ(run(), 1);
  w.set_value(Tensor::full({1, 1}, 2.001));
  EXPECT_EQ(run(), 2);
  scope.set(w.name(), Tensor::full({1, 1}, 3.001));
  EXPECT_EQ(run(), 3);
  const Program doubling;
  {
    const ProgramGuard guard(doubling);
    assign(w * 2, w);
  }
  executor.run(doubling);
  EXPECT_EQ(run(), 6);
  executor.run(startup);
  EXPECT_EQ(run(), 1);
}

TEST(StoredWeights, AmpInitMakesThemAndStepsRefreshThem) {
  const Parameter w = weight(random_tensor({3, 5}, 1));
  const Program program;
  const ProgramGuard guard(program, Program());
  const auto optimizer = amp::decorate(optimizer::SGD(0.1), {.level = Level::O2, .dtype = float16});
  optimizer.minimize(mean(square(matmul(ones({2, 3}), w))) / 16);
  const Place place = remote::place();
  optimizer.amp_init({}, {}, place);
  const Device& device = runtime::backend_of(place).device();
  Cell& cell = *ir::Access::slot(w)->cell;
  const auto stored = [&] {
    return runtime::stored_cast_form(cell, float16, device)->buffers().at(0);
  };
  EXPECT_TRUE(same_bits(device.download(stored(), {3, 5}, float16), w.value().converted(float16)));
  const DeviceAddress address = stored().address();
  const Executor executor(place);
  for (int step = 0; step < 3; ++step) {
    // A step reads the copy of the weight as it begins.
    const Tensor expected = w.value().converted(float16);
    executor.run(program);
    EXPECT_TRUE(same_bits(device.download(stored(), {3, 5}, float16), expected));
    EXPECT_TRUE(stored().address() == address);
  }
  EXPECT_FALSE(same_bits(w.value(), random_tensor({3, 5}, 1)));
}

TEST(StoredWeights, LazyOnesAreConvertedInTheirFirstRun) {
  Parameter w;
  {
    const LazyGuard lazy;
    w = weight(Tensor::full({1, 1}, 1.001));
  }
  const Program program;
  const ProgramGuard guard(program, Program());
  const Variable seen = matmul(ones({1, 1}), w) * 1;
  amp::auto_cast(program, {.level = Level::O2});
  EXPECT_EQ(Executor().run(program, {}, {seen})[0].item(), 1);
  EXPECT_EQ(w.value().item(), 1.001F);
}

using Rounding = InProgram;

TEST_F(Rounding, NeverOpensAClosedClip) {
  // In bfloat16, 0.7 would round down to a value inside the bounds.
  const Parameter w = weight(Tensor::full({1, 1}, 5));
  const Variable loss = sum(matmul(clip(matmul(ones({1, 1}), w), -0.7, 0.7), ones({1, 1})));
  const auto found = amp::decorate(optimizer::SGD(), {.level = Level::O2}).minimize(loss);
  executor.run(startup);
  EXPECT_EQ(executor.run(main, {}, {found[0].gradient})[0].item(), 0);
}

TEST_F(Rounding, ForwardSeesWhatBackwardKeeps) {
  const Tensor input = random_tensor({64, 1}, 1);
  const Parameter w = weight(Tensor::full({1, 1}, 1));
  const Variable largest = amax(matmul(data("x", {64, 1}), w));
  const auto found = amp::decorate(optimizer::SGD(), {.level = Level::O2}).minimize(largest);
  executor.run(startup);
  const std::vector<Tensor> results =
      executor.run(main, {{"x", input}}, {largest, found[0].gradient});
  EXPECT_EQ(results[0].item(), std::ranges::max(rounded(input).to_vector<float>()));
  EXPECT_TRUE(same_bits(rounded(results[1]).reshaped({}), results[0]));
}

}  // namespace
}  // namespace oarlock::checks

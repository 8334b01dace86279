#include "models/workloads.h"
#include "nn/harness.h"

namespace oarlock::nn_test {
namespace {

TEST(Models, HaveAsManyWeightsAsInPyTorch) {
  const std::map<std::string, std::int64_t> counts = {
      {"mlp", 269322},
      {"tabular", 32 * (2 * 16 + 1) + 65 * 128 + 129 * 128 + (128 + 32 * 17 + 1) * 2},
      {"lenet", 61706},
      {"resnet18", 11173962},
      {"mobilenetv2", 2236682},
      {"gpt", 10942720},
      {"gpt-dropout", 10942720}};
  for (const models::Workload& workload : models::workloads()) {
    const ProgramGuard guard{Program(), Program()};
    std::int64_t count = 0;
    for (const Parameter& weight : workload.network(workload.task)->parameters()) {
      count += element_count(weight.variable().shape()).value();
    }
    EXPECT_EQ(count, counts.at(workload.name)) << workload.name;
  }
}

Tensor cycling(const Ints& shape, std::int64_t first) {
  Tensor ids(shape, int64);
  for (std::int64_t& id : ids.span<std::int64_t>()) id = first++ % 3;
  return ids;
}

TEST(Models, EachLearnsASmallBatch) {
  for (const models::Workload& workload : models::workloads()) {
    SCOPED_TRACE(workload.name);
    const Tensor input = workload.text ? cycling({1, 5}, 0) : wave({6, 2, 12, 13});
    const Tensor label = cycling(workload.text ? Ints{1, 5} : Ints{6}, 1);
    const Program main;
    const Program startup;
    const ProgramGuard guard(main, startup);
    const ScopeGuard scope{Scope()};
    seed(0);
    const nn::AnyLayer network = workload.network({2, 12, 13, 3});
    const Variable x =
        data("x", workload.text ? Shape{-1, -1} : Shape{-1, 2, 12, 13}, input.dtype());
    const Variable y = data("y", Shape(label.shape().size(), -1), int64);
    const Variable loss = nn::CrossEntropyLoss()(network(x), y);
    optimizer::Adam(1e-4).minimize(loss);

    const Executor executor;
    executor.run(startup);
    const auto step = [&] {
      return executor.run(main, {{"x", input}, {"y", label}}, {loss})[0].item();
    };
    const double first = step();
    for (int i = 0; i < 3; ++i) step();
    EXPECT_LT(step(), first);
  }
}

TEST(Models, GptSeesOnlyThePastWithinItsContext) {
  const nn::AnyLayer gpt =
      models::gpt({.vocabulary = 3, .context = 4, .width = 8, .heads = 2, .blocks = 2});
  EXPECT_EQ(gpt->state_dict().at("blocks.1.qkv.weight").shape(), (Ints{8, 24}));
  Numbers longer = numbers(value_of(gpt, cycling({1, 4}, 0), {-1, -1}));
  longer.resize(6);
  expect_near(value_of(gpt, cycling({1, 2}, 0), {-1, -1}), longer);
  expect_refusal([&] { value_of(gpt, cycling({1, 5}, 0)); }, "at most 4");
  EXPECT_THROW(value_of(gpt, cycling({1, 5}, 0), {-1, -1}), Error);
}

}  // namespace
}  // namespace oarlock::nn_test

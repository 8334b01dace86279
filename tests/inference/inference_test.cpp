#include "oarlock/inference.h"
#include "ir/builder.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/memory.h"
#include "oarlock/nn.h"
#include "oarlock/onnx/export.h"
#include "ops/norm.h"
#include "ops/trial.h"
#include "support/checks.h"
#include "support/simd_targets.h"

namespace oarlock {
namespace {

using checks::random_tensor;
using op_table::Case;
namespace F = nn::functional;

std::vector<Tensor> run_for_inference(const Program& program, const Feed& feed,
                                      const Variables& outputs, int threads) {
  const CompiledProgram compiled(program, checks::checked_strategy());
  compiled.with_inference_optimize({.threads = threads});
  return Executor().run(compiled, feed, {outputs.begin(), outputs.end()}, Scope());
}

// State and draws do not carry over, and the loader makes every float a float32.
bool can_load_back(const Program& program) {
  return std::ranges::none_of(program.list_vars(), [](const Variable& variable) {
    return variable.persistable() || (is_floating(variable.dtype()) && variable.dtype() != float32);
  });
}

TEST(Export, EveryRowOfTheOpTableLoadsBackWithTheSameResults) {
  const std::string path = std::filesystem::temp_directory_path() /
                           ("oarlock_export_" + std::to_string(getpid()) + ".onnx");
  int tried = 0;
  for (const Case& source : op_table::all_cases()) {
    if (source.is_large()) continue;
    SCOPED_TRACE(source.name + ": " + source.text);
    // These rows would leave the hidden size free, which ONNX cannot say.
    const bool is_recurrent = source.name.starts_with("lstm") || source.name.starts_with("gru");
    op_table::Trial trial(source, {.free_sizes = !is_recurrent});
    if (!can_load_back(trial.program)) continue;
    trial.program = trial.program.clone(/*for_test=*/true);
    Variables feeds;
    for (const auto& entry : trial.feed) feeds.push_back(trial.program.var(entry.first));
    save_inference_model(path, feeds, trial.results, trial.program);
    const InferenceModel loaded = load_inference_model(path);
    op_table::expect_close(
        Executor().run(loaded.program, trial.feed, {loaded.fetches.begin(), loaded.fetches.end()}),
        trial.run(trial.results, ReferencePlace(), BuildStrategy::none()), source.row.tolerance);
    ++tried;
  }
  EXPECT_GT(tried, 300);
  std::filesystem::remove(path);
}

TEST(PackedKernels, MatchTheReferenceOnTheRowsOfProductsAndConvolutions) {
  std::int64_t tried = 0;
  for (const Case& source : op_table::all_cases()) {
    if (!source.name.starts_with("conv") && !source.name.starts_with("matmul")) continue;
    SCOPED_TRACE(source.name + ": " + source.text);
    const Program program;
    const ProgramGuard guard(program, Program());
    Feed feed;
    Variables inputs;
    for (const op_table::Input& input : source.inputs) {
      const Tensor value = input.values(input.dtype, inputs.size());
      if (inputs.empty()) feed["x"] = value;
      inputs.push_back(inputs.empty()
                           ? data("x", {input.shape.begin(), input.shape.end()}, input.dtype)
                           : constant(value));
    }
    const Variables outputs = source.row.build(inputs);
    const std::vector<Tensor> expected =
        Executor(ReferencePlace()).run(program, feed, {outputs.begin(), outputs.end()});
    for_each_simd_target([&] {
      op_table::expect_close(run_for_inference(program, feed, outputs, 3), expected,
                             source.row.tolerance);
    });
    ++tried;
  }
  EXPECT_GT(tried, 20);
}

TEST(FoldBatchNorm, UsesTheNormsOwnEpsilonAndStatistics) {
  const Program program;
  const ProgramGuard guard(program, Program());
  const auto per_channel = [](unsigned seed) { return constant(random_tensor({4}, seed)); };
  const Variable features =
      F::conv(data("x", {2, 3, 5, 5}), constant(random_tensor({4, 3, 3, 3}, 1)), per_channel(2));
  const Variable variance = constant(Tensor({4}, checks::Floats{0, 0.01F, 0.5, 2}));
  const Variable y = ir::emit(ops::kBatchNorm,
                              {features, per_channel(3), per_channel(4), per_channel(5), variance},
                              {{"epsilon", 0.01}, {"momentum", 0.9}, {"training", Dim(0)}});
  const Feed feed = {{"x", random_tensor({2, 3, 5, 5}, 6)}};
  const CompiledProgram compiled(program, checks::checked_strategy());
  compiled.with_inference_optimize({.threads = 1});
  EXPECT_TRUE(checks::close(Executor().run(compiled, feed, {y})[0],
                            Executor(ReferencePlace()).run(program, feed, {y})[0], 1e-5));
  EXPECT_EQ(checks::pass_named(compiled.report(), "conv_bn_fuse_pass").rewrites, 1);
}

TEST(PackedKernels, AddTheShortcutAndClipInEveryAlgorithm) {
  struct Conv {
    Ints x;
    Ints weights;
    std::int64_t stride;
    std::int64_t groups;
    const char* kernel;
  };
  for (const Conv& conv :
       std::vector<Conv>{{{2, 3, 19, 17}, {21, 3, 5, 5}, 2, 1, "conv.packed+add+clip"},
                         {{3, 19, 5, 7}, {43, 19, 1, 1}, 1, 1, "conv.packed+add+clip"},
                         {{2, 18, 9, 7}, {15, 6, 3, 3}, 1, 3, "conv.packed+add+clip"},
                         {{2, 19, 9, 16}, {19, 1, 3, 3}, 1, 19, "conv.packed_depthwise+add+clip"},
                         {{2, 19, 9, 31}, {19, 1, 3, 3}, 2, 19, "conv.packed_depthwise+add+clip"},
                         {{1, 11, 9, 9}, {11, 1, 5, 5}, 1, 11, "conv.packed_depthwise+add+clip"},
                         {{2, 37, 15, 16}, {29, 37, 3, 3}, 1, 1, "conv.packed_winograd+add+clip"},
                         {{1, 133, 8, 11}, {70, 133, 3, 3}, 1, 1, "conv.packed_winograd+add+clip"},
                         {{2, 4, 5, 5}, {8, 1, 3, 3}, 1, 4, "conv.depthwise_multiplier+add+clip"},
                         {{2, 8, 5, 5}, {12, 2, 3, 3}, 1, 4, "conv.direct+add+clip"}}) {
    SCOPED_TRACE(to_string(Shape(conv.weights.begin(), conv.weights.end())));
    const Program program;
    const ProgramGuard guard(program, Program());
    const Variable y =
        F::conv(data("x", {conv.x.begin(), conv.x.end()}), constant(random_tensor(conv.weights, 1)),
                constant(random_tensor({conv.weights[0]}, 2)),
                {.stride = {conv.stride}, .padding = {conv.weights[2] / 2}, .groups = conv.groups});
    const Variable result = F::relu6(data("shortcut", y.shape()) * 2 + y);
    Ints shape;
    for (const Dim& size : y.shape()) shape.push_back(size.value());
    const Feed feed = {{"x", random_tensor(conv.x, 3)}, {"shortcut", random_tensor(shape, 4)}};
    const Tensor expected = Executor(ReferencePlace()).run(program, feed, {result})[0];
    for (const int threads : {1, 3}) {
      for_each_simd_target([&] {
        const CompiledProgram compiled(program, checks::checked_strategy());
        compiled.with_inference_optimize({.threads = threads});
        EXPECT_TRUE(checks::close(Executor().run(compiled, feed, {result})[0], expected, 1e-4));
        const std::vector<KernelReport> kernels = compiled.report().kernels;
        EXPECT_EQ(std::ranges::count(kernels, conv.kernel, &KernelReport::name), 1)
            << to_string(compiled.report());
      });
    }
  }
}

inference::Predictor small_predictor() {
  const nn::Sequential network{nn::Conv2D(3, 16, 3),     nn::BatchNorm2D(16), nn::ReLU(),
                               nn::AdaptiveAvgPool2D(1), nn::Flatten(),       nn::Linear(16, 5)};
  return inference::create_predictor({.threads = 2}, network, {{"image", {-1, 3, -1, -1}}});
}

TEST(Predictor, OtherShapesAndClonesAllocateNoWeights) {
  const inference::Predictor predictor = small_predictor();
  const auto allocations_of = [](const inference::Predictor& runner, const Ints& shape) {
    const Tensor image = random_tensor(shape, 1);
    const std::int64_t before = host_allocation_count();
    runner.run({image});
    return host_allocation_count() - before;
  };
  const std::int64_t first = allocations_of(predictor, {2, 3, 8, 8});
  const CompileReport report = predictor.report();
  const std::int64_t derived = checks::pass_named(report, "prepack_weights_pass").rewrites +
                               checks::pass_named(report, "constant_folding_pass").rewrites;
  EXPECT_GE(derived, 4);
  EXPECT_LE(allocations_of(predictor, {3, 3, 9, 9}), first - derived);
  EXPECT_LE(allocations_of(predictor.clone(), {2, 3, 8, 8}), first - derived);
}

}  // namespace
}  // namespace oarlock

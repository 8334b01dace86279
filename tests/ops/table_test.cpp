#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "ir/graph.h"
#include "oarlock/error.h"
#include "ops/exchange.h"
#include "ops/table.h"
#include "ops/trial.h"
#include "support/remote_device.h"
#include "support/simd_targets.h"

namespace oarlock::op_table {

/// GoogleTest finds this by its name.
void PrintTo(const Case* source, std::ostream* out) {  // NOLINT(readability-identifier-naming)
  *out << source->text;
}

namespace {

BuildStrategy checked(BuildStrategy strategy = {}) {
  strategy.debug_checks = true;
  return strategy;
}

std::vector<Tensor> run_plainly(const Trial& trial, const Variables& fetch) {
  return trial.run(fetch, ReferencePlace(), BuildStrategy::none());
}

Trial with_gradients(const Case& source, const Setting& setting = {}) {
  Trial trial(source, setting);
  trial.add_gradients();
  return trial;
}

class CaseTest : public testing::TestWithParam<const Case*> {
 protected:
  /// Compares the outputs and gradients with those of the reference backend.
  static void expect_right(const Trial& trial, const Place& place, const BuildStrategy& strategy) {
    static std::map<const Case*, std::vector<Tensor>> known;
    if (HasFailure()) return;
    if (!known.contains(GetParam())) {
      const Trial plain = with_gradients(*GetParam());
      known[GetParam()] = run_plainly(plain, plain.results);
    }
    expect_close(trial.run(trial.results, place, strategy), known[GetParam()],
                 GetParam()->row.tolerance);
  }
};

using Cpu = CaseTest;
using Small = CaseTest;
using Smooth = CaseTest;

TEST_P(Cpu, MatchesReference) {
  const Trial trial = with_gradients(*GetParam());
  for (const int threads : {1, 3}) {
    SCOPED_TRACE(testing::Message() << threads << " threads");
    for_each_simd_target([&] { expect_right(trial, CPUPlace(threads), checked()); });
    SCOPED_TRACE("no optimisations");
    expect_right(trial, CPUPlace(threads), BuildStrategy::none());
  }
}

TEST_P(Cpu, RunsOnADeviceWithMemoryOfItsOwn) {
  expect_right(with_gradients(*GetParam(), {.layout = Layout::mixed}), remote::place(0, 2),
               checked());
}

TEST_P(Cpu, TakesAnyLayout) {
  for (const auto& [layout, name] : {std::pair{Layout::channels_last, "channels last"},
                                     {Layout::transposed, "transposed"},
                                     {Layout::flipped, "flipped"},
                                     {Layout::gapped, "gapped"},
                                     {Layout::mixed, "mixed"}}) {
    SCOPED_TRACE(name);
    expect_right(with_gradients(*GetParam(), {.layout = layout}), CPUPlace(3), checked());
  }
}

TEST_P(Small, ReferenceTakesAnyLayout) {
  expect_right(with_gradients(*GetParam(), {.layout = Layout::mixed}), ReferencePlace(), checked());
}

TEST_P(Small, TakesFreeSizes) {
  expect_right(with_gradients(*GetParam(), {.free_sizes = true}), CPUPlace(1), checked());
}

TEST_P(Smooth, CpuTakesABroadcastGradient) {
  Trial trial(*GetParam());
  trial.add_gradients_of_sum();
  expect_close(trial.run(trial.results, CPUPlace(1), checked()), run_plainly(trial, trial.results),
               GetParam()->row.tolerance);
}

double dot(const Tensor& a, const Tensor& b) {
  double total = 0;
  for (std::int64_t i = 0; i < a.size(); ++i) total += a.at(i) * b.at(i);
  return total;
}

struct Sum {
  double value = 0;
  /// The sum of its terms' magnitudes, which bounds its rounding error.
  double size = 0;
};

/// The differentiated sum, with one feed moved by `step` along `direction`.
Sum sum_after_step(Trial trial, const Trial::Derivative& derivative, const std::string& name,
                   const Tensor& direction, double step) {
  const Tensor moved = trial.feed[name] = trial.feed[name].clone();
  std::int64_t position = 0;
  for (double& value : moved.span<double>()) value += step * direction.at(position++);

  Variables outputs;
  for (const Trial::Term& term : derivative.terms) outputs.push_back(term.output);
  const std::vector<Tensor> values = run_plainly(trial, outputs);
  Sum total;
  for (std::size_t i = 0; i < values.size(); ++i) {
    total.value += dot(values[i], trial.feed[derivative.terms[i].weights]);
    for (std::int64_t j = 0; j < values[i].size(); ++j) total.size += std::abs(values[i].at(j));
  }
  return total;
}

/// One random direction for each leaf shows any wrong element of its gradient.
void expect_finite_differences(const Trial& trial, const Trial::Derivative& derivative) {
  constexpr double kStep = 1e-6;
  const std::vector<Tensor> gradients = run_plainly(trial, derivative.gradients);
  for (std::uint32_t i = 0; i < gradients.size(); ++i) {
    const std::string& name = trial.leaves[i].name;
    ASSERT_EQ(gradients[i].shape(), trial.feed.at(name).shape()) << name;
    const Tensor direction = Input{.shape = gradients[i].shape()}.values(float64, 1000 + i);
    const Sum after = sum_after_step(trial, derivative, name, direction, kStep);
    const Sum before = sum_after_step(trial, derivative, name, direction, -kStep);
    const double slope = (after.value - before.value) / (2 * kStep);
    // A few roundings of the sum, over the step.
    const double noise = std::min(1e-6, 1e-15 * (after.size + before.size) / kStep);
    EXPECT_NEAR(dot(gradients[i], direction), slope, 1e-6 * std::abs(slope) + noise) << name;
  }
}

TEST_P(Smooth, GradientMatchesFiniteDifferences) {
  Trial trial(*GetParam(), {.floats = float64});
  expect_finite_differences(trial, trial.differentiate(trial.results));
}

TEST_P(Smooth, SecondGradientMatchesFiniteDifferences) {
  Trial trial(*GetParam(), {.floats = float64});
  const Variables first = trial.differentiate(trial.results).gradients;
  if (GetParam()->row.has_second_gradient) {
    expect_finite_differences(trial, trial.differentiate(first));
  } else {
    EXPECT_THROW(trial.differentiate(first), Error);
  }
}

auto cases_where(bool (*wanted)(const Case&)) {
  std::vector<const Case*> cases;
  for (const Case& source : all_cases()) {
    if (wanted(source)) cases.push_back(&source);
  }
  return testing::ValuesIn(cases);
}

std::string name_of(const testing::TestParamInfo<const Case*>& test) { return test.param->name; }

bool is_any(const Case& /*source*/) { return true; }
bool is_small(const Case& source) { return !source.is_large(); }
bool is_small_and_smooth(const Case& source) { return !source.is_large() && source.is_smooth(); }

INSTANTIATE_TEST_SUITE_P(Ops, Cpu, cases_where(is_any), name_of);
INSTANTIATE_TEST_SUITE_P(Ops, Small, cases_where(is_small), name_of);
INSTANTIATE_TEST_SUITE_P(Ops, Smooth, cases_where(is_small_and_smooth), name_of);

TEST(OpTable, HasARowForEveryOp) {
  // Only the planner and the passes make these, so no builder can put them in a row.
  std::set<std::string, std::less<>> covered = {"check_indices", "coalesce", "copy", "fetch",
                                                "stored_cast"};
  // Only auto_cast makes it, and the tests of mixed precision run it.
  covered.insert("weight_cast");
  // It reads a quantised weight, and the tests of nn::quantize run it.
  covered.insert("dequantize");
  // It computes nothing; the tests of fleet run it.
  covered.insert("comm_init");
  for (const Case& source : all_cases()) {
    if (source.is_large()) continue;
    for (const Operation& op : with_gradients(source).program.ops()) covered.insert(op.type);
  }
  for (const ir::OpDef* op : ops::all_ops()) {
    EXPECT_TRUE(op->has(ir::kFused) || ops::is_exchange(*op) || covered.contains(op->name))
        << op->name << " is in no row of tests/ops/rows";
  }
}

TEST(OpTable, OnlyTheListedOpsFallBackOnFloat32) {
  // Both backends run the same loop for these, so plain_loops_test.cpp holds their oracles.
  const std::set<std::string> plain_loops = {"cumsum", "iota", "top_k"};
  for (const Case& source : all_cases()) {
    const auto is_float32 = [](const Input& input) { return input.dtype == float32; };
    if (source.is_large() || !std::ranges::all_of(source.inputs, is_float32)) continue;
    const Trial trial = with_gradients(source);
    const ir::Graph& graph = ir::Access::graph(trial.program);
    const auto is_float64 = [](const ir::Value& value) { return value.type.dtype == float64; };
    if (std::ranges::any_of(graph.values, is_float64)) continue;
    for (const KernelReport& kernel : trial.compile({}).kernels) {
      EXPECT_TRUE(!kernel.fallback || plain_loops.contains(kernel.name))
          << kernel.name << " runs as a plain loop in " << source.name << ": " << kernel.value;
    }
  }
}

}  // namespace
}  // namespace oarlock::op_table

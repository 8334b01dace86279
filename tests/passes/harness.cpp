#include "passes/harness.h"

#include <algorithm>
#include <random>

#include "backends/cpu/guarded_floats.h"
#include "ir/text.h"
#include "ops/table.h"

namespace oarlock::pass_test {

Feed random_feed(const ir::Graph& graph) {
  std::mt19937 random(1);
  Feed feed;
  for (const ir::Node& node : graph.nodes) {
    if (!node.is(ir::kInput)) continue;
    const auto& [dtype, shape] = graph.type(node.output());
    const Tensor values(ir::to_ints(shape));
    for (float& value : values.span<float>()) {
      const auto draw = static_cast<float>(random() % 201);
      value = is_floating(dtype) ? draw / 100 - 1 : draw;
    }
    feed[node.attrs.text("name")] = values.converted(dtype);
  }
  return feed;
}

void expect_close(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                  const Names& names) {
  for (std::size_t i = 0; i < names.size(); ++i) {
    ASSERT_EQ(actual[i].shape(), expected[i].shape()) << names[i];
    const std::vector<float> values = actual[i].converted(float32).to_vector<float>();
    const std::vector<double> wanted = expected[i].converted(float64).to_vector<double>();
    EXPECT_TRUE(cpu::all_near(values.data(), wanted, 2e-5)) << names[i];
  }
}

Outcome fuse(const std::vector<Pass>& passes, const Program& program, const Names& names) {
  const Feed feed = random_feed(ir::Access::graph(program));
  const FetchList fetch(names.begin(), names.end());
  BuildStrategy strategy = BuildStrategy::none();
  const auto expected =
      Executor(ReferencePlace()).run(CompiledProgram(program, strategy), feed, fetch);

  strategy.enable_inplace = strategy.memory_optimize = strategy.debug_checks = true;
  for (const Pass& pass : passes) strategy.*pass.enabled = true;
  const CompiledProgram compiled(program, strategy);
  expect_close(Executor(CPUPlace(2)).run(compiled, feed, fetch), expected, names);

  const CompileReport report = compiled.report();
  Outcome outcome{*std::ranges::find(report.passes, passes.back().name, &PassReport::name)};
  for (const KernelReport& kernel : report.kernels) {
    if (kernel.name != "copy") outcome.kernels.push_back(kernel.name);
  }
  return outcome;
}

Outcome fuse(const std::vector<Pass>& passes, const std::string& text, const Names& names) {
  SCOPED_TRACE(text);
  return fuse(passes, ir::Access::program(ir::parse(text, ops::all_ops())), names);
}

}  // namespace oarlock::pass_test

#include "passes/recognition_check.h"

#include <algorithm>

namespace oarlock::checks {
namespace {

Tensor random_feed(const Variable& variable, std::size_t seed) {
  Ints sizes;
  for (const Dim& size : variable.shape())
    sizes.push_back(size.is_known() ? size.value() : size == Dim("B") ? 2 : 5);
  return random_tensor(sizes, static_cast<unsigned>(seed)).converted(variable.dtype());
}

}  // namespace

RecognitionTest::RecognitionTest(std::string pass, bool BuildStrategy::* enabled,
                                 std::set<std::string> traces)
    : pass_(std::move(pass)), enabled_(enabled), traces_(std::move(traces)) {}

Variable RecognitionTest::input(const std::string& name, const Shape& shape) {
  Variable variable = data(name, shape);
  feed[name] = random_feed(variable, feed.size());
  return variable;
}

FetchList RecognitionTest::with_gradients(const Variable& y, const Variables& inputs) {
  FetchList fetch = {y};
  for (const Variable& gradient : gradients({y}, inputs, {input(unique_name("dy"), y.shape())})) {
    if (gradient.defined()) fetch.emplace_back(gradient);
  }
  return fetch;
}

std::vector<Tensor> RecognitionTest::as_written(const Program& program,
                                                const FetchList& fetch) const {
  return Executor(ReferencePlace())
      .run(CompiledProgram(program, BuildStrategy::none()), feed, fetch, Scope());
}

void RecognitionTest::expect_results(const Program& program, const BuildStrategy& strategy,
                                     const FetchList& fetch, const std::vector<Tensor>& expected) {
  const CompiledProgram compiled(program, strategy);
  const std::vector<Tensor> actual = executor.run(compiled, feed, fetch, Scope());
  for (std::size_t i = 0; i < fetch.size(); ++i)
    EXPECT_TRUE(close(actual[i], expected[i], 2e-5)) << "fetch " << i;
  latest_ = compiled.report();
}

BuildStrategy RecognitionTest::only_this_pass() const {
  BuildStrategy strategy = BuildStrategy::none();
  strategy.debug_checks = strategy.*enabled_ = true;
  return strategy;
}

PassReport RecognitionTest::compare(const Program& program, const FetchList& fetch) {
  const std::vector<Tensor> expected = as_written(program, fetch);
  expect_results(program, BuildStrategy::none(), fetch, expected);
  EXPECT_GT(traces_left(), 0);
  expect_results(program, checked_strategy(), fetch, expected);
  expect_results(program, only_this_pass(), fetch, expected);
  return pass_named(latest_, pass_);
}

void RecognitionTest::expect_recognised(const FetchList& fetch, std::int64_t count) {
  EXPECT_EQ(compare(main, fetch).rewrites, count) << to_string(latest_);
  EXPECT_EQ(traces_left(), 0);
}

void RecognitionTest::expect_declined(const FetchList& fetch, const std::string& reason) {
  const PassReport report = compare(main, fetch);
  EXPECT_EQ(report.rewrites, 0);
  ASSERT_EQ(report.declined.size(), 1U);
  const std::string& given = report.declined.begin()->first;
  EXPECT_NE(given.find(reason), std::string::npos) << given;
}

void RecognitionTest::expect_no_match(const FetchList& fetch) {
  const PassReport report = compare(main, fetch);
  EXPECT_EQ(report.rewrites, 0);
  EXPECT_TRUE(report.declined.empty());
}

std::int64_t RecognitionTest::rewrites_in(const std::string& text, const FetchList& others) {
  const Program program = parse_program(text);
  feed.clear();
  for (const Variable& variable : program.list_vars()) {
    if (variable.is_data()) feed[variable.name()] = random_feed(variable, feed.size());
  }
  FetchList fetch = others;
  fetch.emplace_back("y");
  return compare(program, fetch).rewrites;
}

std::int64_t RecognitionTest::kernels_named(const std::string& name) const {
  return std::ranges::count(latest_.kernels, name, &KernelReport::name);
}

std::int64_t RecognitionTest::traces_left() const {
  std::int64_t count = 0;
  for (const std::string& name : traces_) count += kernels_named(name);
  return count;
}

}  // namespace oarlock::checks

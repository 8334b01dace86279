// The C++ surface, and the threads for the sanitizers. tests/python/test_replicas.py has the broad
// comparison with one replica.

#include "oarlock/data_parallel.h"

#include "oarlock/nn.h"
#include "oarlock/optimizer.h"
#include "support/checks.h"

namespace oarlock::checks {
namespace {

class DataParallel : public InProgram {
 protected:
  DataParallel() { optimizer::Momentum(0.1).minimize(loss); }

  static Feed batch(std::int64_t samples) {
    return {{"x", random_tensor({samples, 6}, 1)}, {"label", random_indices({samples}, 3, 2)}};
  }

  CompiledProgram on_replicas(int count, const BuildStrategy& strategy = checked_strategy()) const {
    return CompiledProgram(main, strategy)
        .with_data_parallel({.exec_strategy = {.num_threads = 1}, .places = cpu_places(count)});
  }

  std::vector<Tensor> trajectory(const CompiledProgram& program) const {
    executor.run(startup);
    std::vector<Tensor> values;
    for (const std::int64_t samples : {8, 5, 2, 7}) {
      for (const Tensor& value : executor.run(program, batch(samples), {loss, logits}))
        values.push_back(value);
    }
    values.push_back(first.weight().value());
    return values;
  }

  nn::Linear first{6, 8};
  Variable logits = nn::Linear(8, 3)(nn::functional::dropout(first(data("x", {-1, 6})), 0.3));
  Variable loss = nn::functional::cross_entropy(logits, data("label", {-1}, int64));
};

TEST_F(DataParallel, FollowsThePlainProgram) {
  const std::vector<Tensor> expected = trajectory(CompiledProgram(main));
  BuildStrategy strategy = checked_strategy();
  for (int replicas = 1; replicas <= 4; ++replicas) {
    for (const auto reduce :
         {BuildStrategy::ReduceStrategy::AllReduce, BuildStrategy::ReduceStrategy::Reduce}) {
      strategy.reduce_strategy = reduce;
      const std::vector<Tensor> actual = trajectory(on_replicas(replicas, strategy));
      for (std::size_t i = 0; i < expected.size(); ++i)
        EXPECT_TRUE(close(actual[i], expected[i], 1e-5)) << replicas << " replicas, value " << i;
    }
  }
}

TEST_F(DataParallel, GivesTheSameBitsEachTime) {
  EXPECT_TRUE(same_bits(trajectory(on_replicas(3)).back(), trajectory(on_replicas(3)).back()));
}

TEST_F(DataParallel, KeepsFeedsAndFetchesApart) {
  executor.run(startup);
  const std::vector<Feed> feeds = {batch(0), batch(3)};
  const std::vector<ReplicaFetch> fetched =
      run_replicas(executor, on_replicas(2), feeds, {loss, logits});
  EXPECT_FALSE(fetched[0].batch_axis);
  EXPECT_TRUE(same_bits(fetched[0].parts[0], fetched[0].parts[1]));
  EXPECT_EQ(fetched[1].parts[0].shape(), (Ints{0, 3}));
  EXPECT_TRUE(same_bits(fetched[1].merged(), fetched[1].parts[1]));
  EXPECT_TRUE(refused([&] { run_replicas(executor, CompiledProgram(main), feeds); },
                      {"with_data_parallel"}));
}

TEST_F(DataParallel, RunsOnAfterOneReplicaHasRefusedAStep) {
  executor.run(startup);
  const CompiledProgram program = on_replicas(3);
  const Tensor before = first.weight().value();
  const Feed bad = batch(6);
  bad.at("label").span<std::int64_t>()[4] = 3;
  EXPECT_TRUE(refused([&] { executor.run(program, bad); }, {"label 3 at position 4"}));
  EXPECT_TRUE(same_bits(first.weight().value(), before));
  executor.run(program, batch(6));
  EXPECT_FALSE(same_bits(first.weight().value(), before));
}

TEST_F(DataParallel, CanBePlannedAndProfiled) {
  const CompiledProgram program = on_replicas(2);
  const CompileReport report = executor.compile(program, {{"x", {5, 6}}, {"label", {5}}}, {loss});
  EXPECT_EQ(report.replicas, 2);
  executor.run(startup);
  EXPECT_EQ(executor.profile(program, batch(5), {loss}).size(), report.kernels.size());
}

}  // namespace
}  // namespace oarlock::checks

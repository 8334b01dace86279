// The executor on a device with memory of its own. The remote backend has the cpu backend's
// kernels, so the cpu's bits are the oracle. The op table and the random graphs run on it too.

#include "backends/memory_access.h"
#include "device/stream.h"
#include "oarlock/data_parallel.h"
#include "oarlock/nn.h"
#include "oarlock/optimizer.h"
#include "oarlock/optimizer/gradient_merge.h"
#include "runtime/place.h"
#include "support/checks.h"
#include "support/remote_device.h"

namespace oarlock::checks {
namespace {

using Tensors = std::vector<Tensor>;

void expect_same(const Tensors& actual, const Tensors& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i)
    EXPECT_TRUE(same_bits(actual[i], expected[i])) << "value " << i;
}

TEST(RemoteDeviceDeathTest, TheHostFaultsOnItsMemory) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const DeviceBuffer buffer = runtime::backend_of(remote::place()).device().allocate(4);
  EXPECT_DEATH(*static_cast<volatile char*>(DeviceMemoryAccess::pointer(buffer.address())) = 1, "");
}

TEST(RemoteDevice, WorkWaitsForASynchronisation) {
  const Backend& backend = runtime::backend_of(remote::place());
  const DeviceBuffer buffer = backend.device().upload(Tensor::full({}, 7, uint8));
  const auto stream = backend.make_stream();
  stream->fill(buffer.address(), 9, 1);
  EXPECT_EQ(backend.device().download(buffer, {}, uint8).item(), 7);
  stream->synchronize();
  EXPECT_EQ(backend.device().download(buffer, {}, uint8).item(), 9);
}

class Seam : public InProgram {
 protected:
  static Feed batch(std::int64_t samples) {
    return {{"id", random_indices({samples}, 9, 1)}, {"label", random_indices({samples}, 3, 2)}};
  }

  Tensors state() const {
    Tensors values;
    for (const std::string& name : scope.names()) values.push_back(scope.get(name));
    return values;
  }

  /// The fetches of some steps, and then the state.
  Tensors trajectory(const Executor& runner, const CompiledProgram& program) const {
    runner.run(startup);
    Tensors values;
    for (const std::int64_t samples : {8, 5, 2, 7, 8}) {
      for (const Tensor& value : runner.run(program, batch(samples), {loss, logits}))
        values.push_back(value);
    }
    for (const Tensor& value : state()) values.push_back(value);
    return values;
  }

  CompiledProgram on_replicas(const std::vector<Place>& places,
                              const BuildStrategy& strategy = checked_strategy()) const {
    return CompiledProgram(main, strategy).with_data_parallel({.places = places});
  }

  /// A bad id is found before the forward pass, and a bad label after it.
  void expect_refusals_change_nothing(const CompiledProgram& program) const {
    device.run(startup);
    device.run(program, batch(6));
    const Tensors before = state();
    for (const auto& [name, noun] : {std::pair{"id", "index"}, {"label", "label"}}) {
      const Feed bad = batch(6);
      bad.at(name).span<std::int64_t>()[4] = std::int64_t{1} << 40;
      EXPECT_TRUE(refused([&] { device.run(program, bad); },
                          {std::string(noun) + " 1099511627776 at position 4", name}));
      expect_same(state(), before);
    }
    device.run(program, batch(6));
    EXPECT_FALSE(same_bits(state().front(), before.front()));
  }

  nn::Sequential network{nn::Embedding(9, 6), nn::Linear(6, 8), nn::BatchNorm(8), nn::Dropout(0.3),
                         nn::Linear(8, 3)};
  Variable logits = network(data("id", {-1}, int64));
  Variable loss = nn::functional::cross_entropy(logits, data("label", {-1}, int64));
  Executor device{remote::place()};
  Executor host{CPUPlace(1)};
  std::vector<Place> devices = {remote::place(0), remote::place(1), remote::place(2)};
};

TEST_F(Seam, TrainsAsTheCpuDoes) {
  optimizer::Adam(0.1).minimize(loss);
  const Tensors expected = trajectory(host, CompiledProgram(main));
  expect_same(trajectory(device, CompiledProgram(main, checked_strategy())), expected);
}

TEST_F(Seam, StateMovesToTheDeviceThatRuns) {
  optimizer::Adam(0.1).minimize(loss);
  const auto trained = [&](const std::vector<Place>& places) {
    host.run(startup);
    for (const Place& place : places) Executor(place).run(main, batch(5));
    return state();
  };
  const Tensors expected = trained(std::vector(4, CPUPlace(1)));
  expect_same(trained({devices[0], CPUPlace(1), devices[1], devices[0]}), expected);
}

TEST_F(Seam, ASteadyStepMovesOnlyItsFeedsAndFetchesAndWaitsOnce) {
  optimizer::Adam(0.1).minimize(loss);
  device.run(startup);
  const Feed feed = batch(5);
  device.run(main, feed, {loss});
  const remote::Counters& counters = remote::counters();
  const auto now = [&] {
    return Ints{counters.uploaded_bytes, counters.downloaded_bytes, counters.synchronisations,
                counters.allocations};
  };
  Ints expected = now();
  device.run(main, feed, {loss});
  constexpr std::int64_t kStatusBytes = 24;
  expected[0] += std::int64_t{2} * 5 * 8 + kStatusBytes;
  expected[1] += 4 + kStatusBytes;
  expected[2] += 1;
  EXPECT_EQ(now(), expected);
}

TEST_F(Seam, ARefusedStepChangesNoState) {
  optimizer::Adam(0.1).minimize(loss);
  expect_refusals_change_nothing(CompiledProgram(main));
  BuildStrategy copying = BuildStrategy::none();
  copying.debug_checks = true;
  expect_refusals_change_nothing(CompiledProgram(main, copying));
}

TEST_F(Seam, AStepThatOneReplicaRefusesChangesNoStateOnAny) {
  optimizer::Adam(0.1).minimize(loss);
  expect_refusals_change_nothing(on_replicas(devices));
}

TEST_F(Seam, ReplicasOnDevicesOfTheirOwnTrainAsOnTheCpu) {
  optimizer::Adam(0.1).minimize(loss);
  BuildStrategy strategy = checked_strategy();
  for (const auto reduce :
       {BuildStrategy::ReduceStrategy::AllReduce, BuildStrategy::ReduceStrategy::Reduce}) {
    strategy.reduce_strategy = reduce;
    strategy.sync_batch_norm = reduce == BuildStrategy::ReduceStrategy::Reduce;
    const Tensors expected = trajectory(host, on_replicas(cpu_places(3), strategy));
    const std::int64_t before = remote::counters(2).synchronisations;
    expect_same(trajectory(device, on_replicas(devices, strategy)), expected);
    EXPECT_GT(remote::counters(2).synchronisations, before);
    expect_same(trajectory(device, on_replicas(cpu_places(3), strategy)), expected);
  }
}

// The exchange then depends on a flag in device memory, and the sums lie in parts between updates.
TEST_F(Seam, ReplicasMergeGradientsAsOnTheCpu) {
  optimizer::GradientMerge(optimizer::Momentum(0.1), 2).minimize(loss);
  const Tensors expected = trajectory(host, on_replicas(cpu_places(3)));
  expect_same(trajectory(device, on_replicas(devices)), expected);
}

TEST_F(Seam, ReplicasNeedTheExecutorsKindOfBackend) {
  EXPECT_TRUE(refused([&] { host.run(on_replicas(devices), batch(3), {loss}); },
                      {"the places ask for the remote backend", "CPUPlace"}));
}

TEST_F(Seam, AProfileIsInTheDevicesTime) {
  device.run(startup);
  const CompiledProgram program(main);
  const std::vector<KernelTime> times = device.profile(program, batch(4), {loss});
  ASSERT_EQ(times.size(), program.report().kernels.size());
  for (std::size_t i = 0; i < times.size(); ++i) {
    EXPECT_EQ(times[i].start, 2 * i);
    EXPECT_EQ(times[i].duration, 1);
  }
}

TEST_F(Seam, AStepTooLargeForTheDeviceIsRefusedBeforeItAllocates) {
  optimizer::Adam(0.1).minimize(loss);
  device.run(startup);
  device.run(main, batch(4));
  const Tensors before = state();
  remote::Counters& counters = remote::counters();
  const std::int64_t capacity = counters.capacity.exchange(counters.live_bytes + (1 << 20));
  const std::int64_t allocations = counters.allocations;
  EXPECT_TRUE(refused([&] { device.run(main, batch(1 << 19)); },
                      {"out of memory", "on the remote device", "Lower the batch size"}));
  counters.capacity = capacity;
  EXPECT_EQ(counters.allocations, allocations);
  expect_same(state(), before);
}

TEST_F(Seam, ItsMemoryIsFreedWithTheScopeAndTheExecutor) {
  const std::int64_t before = remote::counters().live_bytes;
  {
    const Executor own(remote::place());
    const Scope fresh;
    own.run(startup, {}, {}, fresh);
    own.run(main, batch(4), {loss}, fresh);
    EXPECT_GT(remote::counters().live_bytes, before);
  }
  EXPECT_EQ(remote::counters().live_bytes, before);
}

}  // namespace
}  // namespace oarlock::checks

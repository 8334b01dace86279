// What does not fit is refused before it is allocated, and what runs for long does not grow.

#include <malloc.h>
#include <sys/resource.h>

#include <array>
#include <cstdlib>

#include "base/available_memory.h"
#include "base/memory.h"
#include "oarlock/data_parallel.h"
#include "oarlock/inference.h"
#include "oarlock/lazy.h"
#include "train/fixtures.h"

namespace oarlock::fixtures {
namespace {

using checks::random_tensor;
using checks::refused;

constexpr std::int64_t kMib = 1 << 20;

/// Its arena grows with the square of the width of a sample, and with the batch.
class Pairs : public nn::Layer {
 public:
  Variable forward(const Variable& input) const override {
    const Variable x = unsqueeze(input * scale_, {-1});
    const Variable pairs = matmul(x, transpose(x, {0, 2, 1}));
    return squeeze(matmul(tanh(pairs), x), {-1});
  }

 private:
  Parameter scale_ = add_parameter("scale", {1}, nn::initializer::Constant(0.5));
};

class OutOfMemory : public checks::InProgram {
 protected:
  Variable training_step() const {
    const Variable loss = mean(Pairs()(data("x", {-1, -1})));
    optimizer::Adam(0.1).minimize(loss);
    executor.run(startup);
    return loss;
  }

  StateDict state() const {
    StateDict values;
    for (const std::string& name : scope.names()) values[name] = scope.get(name);
    return values;
  }

  const Tensor small = random_tensor({2, 4}, 1);
  /// Its pairs take 32 TiB.
  const Tensor wide = Tensor({2, 2 * kMib});
};

TEST_F(OutOfMemory, AStepIsRefusedWithItsFiguresAndChangesNothing) {
  const Variable loss = training_step();
  executor.run(main, {{"x", small}}, {loss});
  const StateDict before = state();
  EXPECT_TRUE(refused([&] { executor.run(main, {{"x", wide}}, {loss}); },
                      {"TiB of arena", "are available", "batch size", "recompute", "AMP"}));
  EXPECT_TRUE(same_state(state(), before));
  // The old arena is still there.
  const std::int64_t allocations = host_allocation_count();
  executor.run(main, {{"x", small}}, {loss});
  EXPECT_EQ(host_allocation_count(), allocations + 1);
  EXPECT_GE(executor.compile(CompiledProgram(main), {{"x", wide.shape()}}, {loss}).arena_bytes,
            32 * kMib * kMib);
}

TEST_F(OutOfMemory, AModelIsRefusedBeforeItsLazyWeightsGetValues) {
  const LazyGuard lazy;
  const Model model(Pairs(), {{"x", {-1, -1}}}, {{"y", {-1, -1}}});
  model.prepare({.optimizer = optimizer::Adam(0.1), .loss = nn::MSELoss()});
  EXPECT_TRUE(refused([&] { model.train_batch({wide}, {wide}); }, {"TiB of arena", "recompute"}));
  EXPECT_FALSE(model.parameters()[0].is_initialized());
  EXPECT_GT(model.train_batch({small}, {small}).losses[0], 0);
}

TEST_F(OutOfMemory, APredictorIsRefusedAndGoesOn) {
  const nn::AnyLayer network = Pairs();
  executor.run(startup);
  const auto predictor = inference::create_predictor({}, network, {{"x", {-1, -1}}});
  const Tensor first = predictor.run({small})[0];
  EXPECT_TRUE(refused([&] { predictor.run({wide}); }, {"TiB of arena", "batch size"}));
  EXPECT_TRUE(checks::same_bits(predictor.run({small})[0], first));
}

TEST(TooLarge, ATensorOrAParameterIsAnError) {
  EXPECT_TRUE(refused([] { Tensor({16 * kMib, kMib}); }, {"64.0 TiB", "are available"}));
  EXPECT_TRUE(refused([] { create_parameter({16 * kMib, kMib}, float32, {.name = "table"}); },
                      {"64.0 TiB of state", "'table', float32[16777216, 1048576]"}));
}

/// glibc keeps up to seven freed blocks of each small size for the thread, and counts them as in
/// use. A full cache adds the same to every measurement.
void fill_allocator_cache() {
  for (std::size_t size = 24; size <= 1032; size += 16) {
    std::array<void* volatile, 16> blocks{};
    for (auto& block : blocks) block = std::malloc(size);
    for (auto& block : blocks) std::free(block);
  }
}

std::int64_t heap_bytes() {
  fill_allocator_cache();
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

/// A sanitizer's allocator cannot be measured, and holds on to what is freed.
class OnPlainHeap : public OutOfMemory {
 protected:
  void SetUp() override {
    const std::int64_t before = heap_bytes();
    const Tensor known({kMib}, uint8);
    if (heap_bytes() < before + kMib) GTEST_SKIP() << "a sanitizer has replaced the allocator";
  }
};

/// Leaves the process so much more memory, for as long as it lives.
class Limit {
 public:
  Limit(int resource, std::int64_t room) : resource_(resource) {
    getrlimit(resource, &before_);
    std::ifstream status("/proc/self/status");
    std::string word;
    while (status >> word && word != (resource == RLIMIT_AS ? "VmSize:" : "VmData:")) {
    }
    rlim_t used = 0;
    status >> used;
    const rlimit tight{used * 1024 + room, before_.rlim_max};
    setrlimit(resource, &tight);
  }
  ~Limit() { setrlimit(resource_, &before_); }

 private:
  int resource_;
  rlimit before_{};
};

TEST_F(OnPlainHeap, ReplicasAreCountedTogetherAndWhatFitsRuns) {
  const Variable loss = training_step();
  const CompiledProgram replicated = CompiledProgram(main).with_data_parallel(
      {.loss_name = loss.name(), .places = std::vector(4, CPUPlace(1))});
  executor.run(replicated, {{"x", random_tensor({4, 4}, 1)}}, {loss});
  const std::int64_t each = executor.compile(replicated, {{"x", {4, 512}}}, {loss}).arena_bytes;
  const StateDict before = state();
  const auto step_with_arenas_of = [&](std::int64_t bytes) {
    executor.run(replicated, {{"x", Tensor({4 * (bytes / each), 512})}}, {loss});
  };
  for (const auto& [resource, name] :
       {std::pair{RLIMIT_AS, "ulimit -v"}, {RLIMIT_DATA, "ulimit -d"}}) {
    const Limit limit(resource, 400 * kMib);
    EXPECT_TRUE(refused([&] { step_with_arenas_of(available_memory().bytes / 2); },
                        {"of arena", name, "recompute"}));
    EXPECT_TRUE(same_state(state(), before));
  }
  const Limit limit(RLIMIT_DATA, 400 * kMib);
  step_with_arenas_of(40 * kMib);
}

TEST_F(OnPlainHeap, AnArenaMayGrowIntoTheRoomOfTheOldOne) {
  const Variable y = Pairs()(data("x", {-1, -1}));
  executor.run(startup);
  executor.run(main, {{"x", Tensor({200, 512})}}, {y});
  const Limit limit(RLIMIT_DATA, 100 * kMib);
  EXPECT_EQ(executor.run(main, {{"x", Tensor({220, 512})}}, {y})[0].shape(), (Ints{220, 512}));
}

TEST_F(OutOfMemory, FitSavesItsTrainingIfALaterBatchDoesNotFit) {
  struct Growing : io::SampleDataset {
    std::int64_t size() const override { return 3; }
    io::Fields sample(std::int64_t index) const override {
      const Tensor row({index < 2 ? 4 : 2 * kMib});
      return {row, row};
    }
  };
  const io_test::Folder folder;
  const Model model(Pairs(), {{"x", {-1, "T"}}}, {{"y", {-1, "T"}}});
  model.prepare({.optimizer = optimizer::SGD(0.1), .loss = nn::MSELoss()});
  const FitOptions options{.verbose = 0, .shuffle = false, .checkpoint_dir = folder.path()};
  EXPECT_TRUE(refused([&] { model.fit(Growing(), {}, options); }, {"TiB of arena"}));
  EXPECT_EQ(load(folder.file("last.safetensors")).at("@run.updates").item(), 2);
}

/// Holds the heap in use at the start of a hundred thousand steps, and at their end.
class LongRun : public OnPlainHeap {
 protected:
  static constexpr std::int64_t kWarmUp = 5'000;
  static constexpr std::int64_t kSteps = kWarmUp + 100'000;

  /// Mostly one of a few. The rare ones are more than the cache of plans holds.
  static std::int64_t batch_size(std::int64_t step) {
    return step % 100 == 0 ? 5 + step / 100 % 50 : 1 + step % 4;
  }

  void expect_no_growth() const {
    RecordProperty("growth_bytes", std::to_string(last - first));
    ASSERT_GT(first, 0);
    // The smallest leak in a step would come to 3 MiB, and one in a plan to 31 KiB.
    EXPECT_LT(last - first, 24 << 10);
  }

  std::int64_t first = 0;
  std::int64_t last = 0;
};

TEST_F(LongRun, AnExecutorDoesNotGrow) {
  const Variable loss =
      nn::CrossEntropyLoss()(noisy_network()(data("x", {-1, 4})), data("y", {-1}, int64));
  optimizer::Adam(0.001).minimize(loss);
  const Executor one_thread(CPUPlace(1));
  one_thread.run(startup);
  std::vector<Feed> feeds(60);
  for (std::int64_t size = 1; size < std::ssize(feeds); ++size)
    feeds[size] = {{"x", random_tensor({size, 4}, 1)}, {"y", checks::random_indices({size}, 3, 1)}};
  for (std::int64_t step = 1; step <= kSteps; ++step) {
    one_thread.run(main, feeds[batch_size(step)], {loss});
    if (step == kWarmUp) first = heap_bytes();
  }
  last = heap_bytes();
  expect_no_growth();
}

TEST_F(LongRun, FitWithMetricsAndLogsDoesNotGrow) {
  struct Sampler : io::BatchSampler {
    std::int64_t size() const override { return kWarmUp; }
    std::vector<Ints> batches(std::int64_t) const override {
      std::vector<Ints> all(kWarmUp);
      for (std::int64_t step = 0; step < kWarmUp; ++step)
        all[step].assign(batch_size(step), step % 22);
      return all;
    }
  };
  const io_test::Folder folder;
  const Listener measure([&](callbacks::Event event, const callbacks::Run& run) {
    if (event == callbacks::Event::epoch_end) (run.epoch < 2 ? first : last) = heap_bytes();
  });
  const io::DataLoader loader(std::make_shared<io::TensorDataset>(samples(22)),
                              {.batch_sampler = std::make_shared<Sampler>()});
  const FitResult result =
      classifier(plain_network(), optimizer::Adam(optimizer::lr::ExponentialDecay(0.001, 0.9999)))
          .fit(loader, samples(11),
               {.epochs = 1 + kSteps / kWarmUp,
                .verbose = 0,
                .callbacks = {callbacks::JsonLog(folder.file("log")), measure},
                .checkpoint_dir = folder.path()});
  EXPECT_EQ(result.updates, kWarmUp + kSteps);
  expect_no_growth();
}

}  // namespace
}  // namespace oarlock::fixtures

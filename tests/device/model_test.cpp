// Model and the Predictor on a device with memory of its own, against the cpu backend's bits.

#include "oarlock/inference.h"
#include "oarlock/lazy.h"
#include "support/remote_device.h"
#include "train/fixtures.h"

namespace oarlock::fixtures {
namespace {

using callbacks::Event;
using checks::same_bits;

struct Setting {
  const char* name;
  std::optional<amp::Config> amp{};
  int replicas = 1;
  std::int64_t accumulated = 1;
};

class ModelOnADevice : public Training, public ::testing::WithParamInterface<Setting> {
 protected:
  static Model model_on(const Place& place) {
    seed(1);
    const LazyGuard lazy;
    const Model model(noisy_network(), {{"x", {-1, 4}}}, {{"y", {-1}, int64}});
    model.prepare({.optimizer = optimizer::Adam(optimizer::lr::ExponentialDecay(0.1, 0.9)),
                   .loss = nn::CrossEntropyLoss(),
                   .metrics = {metric::Accuracy()},
                   .amp_configs = GetParam().amp,
                   .place = place,
                   .replicas = GetParam().replicas});
    return model;
  }

  FitResult fit(const Model& model, const std::string& run, const Callbacks& list = {}) const {
    return model.fit(train, test,
                     {.batch_size = 8,
                      .epochs = 3,
                      .verbose = 0,
                      .callbacks = list,
                      .accumulate_grad_batches = GetParam().accumulated,
                      .checkpoint_dir = folder + "/" + run,
                      .resume = true});
  }

  StateDict checkpoint(const std::string& run) const {
    return load(folder + "/" + run + "/last.safetensors");
  }
};

TEST_P(ModelOnADevice, FitsEvaluatesAndPredictsAsOnTheCpu) {
  const Model on_host = model_on(CPUPlace(1));
  const FitResult expected = fit(on_host, "host");
  const std::int64_t before = remote::counters().synchronisations;
  const Model on_device = model_on(remote::place());
  const FitResult actual = fit(on_device, "device");
  EXPECT_GE(remote::counters().synchronisations - before, actual.updates);
  EXPECT_EQ(actual.train, expected.train);
  EXPECT_EQ(actual.eval, expected.eval);
  EXPECT_TRUE(same_state(checkpoint("device"), checkpoint("host")));
  const Tensor x = checks::random_tensor({3, 4}, 5);
  EXPECT_TRUE(same_bits(on_device.predict_batch({x})[0], on_host.predict_batch({x})[0]));
}

TEST_P(ModelOnADevice, ResumesOnEitherSideOfTheSeam) {
  fit(model_on(CPUPlace(1)), "whole");
  const Listener stop([](Event event, const callbacks::Run& run) {
    if (event == Event::train_batch_end) run.model->save_and_stop();
  });
  int runs = 0;
  while (runs < 99 &&
         fit(model_on(runs % 3 == 2 ? CPUPlace(1) : remote::place()), "pieces", {stop}).interrupted)
    ++runs;
  EXPECT_GE(runs, 4);
  EXPECT_TRUE(same_state(checkpoint("pieces"), checkpoint("whole")));
}

INSTANTIATE_TEST_SUITE_P(
    Settings, ModelOnADevice,
    ::testing::Values(Setting{"Float32"}, Setting{"O1", amp::Config{.level = amp::Level::O1}},
                      Setting{"O2Float16", amp::Config{.level = amp::Level::O2, .dtype = float16}},
                      Setting{.name = "Replicas", .replicas = 2, .accumulated = 2},
                      Setting{"ReplicasO2", amp::Config{.level = amp::Level::O2, .dtype = float16},
                              2}),
    [](const auto& test) { return std::string(test.param.name); });

TEST(PredictorOnADevice, GivesTheCpusBitsAndPacksOnceForAllShapesAndClones) {
  seed(1);
  const nn::Sequential network{nn::Conv2D(3, 16, 3),     nn::BatchNorm2D(16), nn::ReLU(),
                               nn::AdaptiveAvgPool2D(1), nn::Flatten(),       nn::Linear(16, 5)};
  const auto predictor_on = [&](const Place& place) {
    return inference::create_predictor({.place = place}, network, {{"image", {-1, 3, -1, -1}}});
  };
  const inference::Predictor on_host = predictor_on(CPUPlace(1));
  const inference::Predictor on_device = predictor_on(remote::place());
  const std::int64_t before = remote::counters().packings;
  for (const Ints& shape : {Ints{2, 3, 8, 8}, Ints{3, 3, 9, 9}}) {
    const Tensor image = checks::random_tensor(shape, 1);
    const Tensor expected = on_host.run({image})[0];
    EXPECT_TRUE(same_bits(on_device.run({image})[0], expected));
    EXPECT_TRUE(same_bits(on_device.clone().run({image})[0], expected));
  }
  EXPECT_EQ(remote::counters().packings - before, 2);
}

}  // namespace
}  // namespace oarlock::fixtures

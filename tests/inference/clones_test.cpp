#include <latch>
#include <thread>

#include "oarlock/inference.h"
#include "oarlock/nn.h"
#include "support/checks.h"

namespace oarlock {
namespace {

constexpr int kClones = 8;
// More than a predictor keeps plans for, so plans also come and go under load.
constexpr int kShapes = 40;

Tensor image(int number) {
  return checks::random_tensor({1 + number % 5, 3, 8 + number / 5, 12}, number);
}

/// Folded batch norm, and packed weights for each kind of convolution and for a product.
nn::AnyLayer network() {
  return nn::Sequential{nn::Conv2D(3, 16, 3, {.padding = 1}),
                        nn::BatchNorm2D(16),
                        nn::ReLU(),
                        nn::Conv2D(16, 32, 3, {.padding = 1}),
                        nn::Conv2D(32, 32, 3, {.groups = 32}),
                        nn::Conv2D(32, 16, 3, {.groups = 2}),
                        nn::Conv2D(16, 16, 1),
                        nn::AdaptiveAvgPool2D(1),
                        nn::Flatten(),
                        nn::Linear(16, 5)};
}

/// Half of the runs go through the handles.
Tensor run(const inference::Predictor& predictor, int number) {
  if (number % 2 == 0) return predictor.run({image(number)})[0];
  predictor.get_input_handle("image").share_external_data(image(number));
  predictor.run();
  return predictor.get_output_handle("output").copy_to_cpu();
}

TEST(Clones, EightUnderLoadGiveTheBitsOfALonePredictor) {
  seed(1);
  const nn::AnyLayer layers = network();
  for (const int threads : {1, 2}) {
    const auto fresh = [&] {
      return inference::create_predictor({.threads = threads}, layers,
                                         {{"image", {-1, 3, -1, -1}}});
    };
    const inference::Predictor lone = fresh();
    std::vector<Tensor> expected(kShapes);
    for (int number = 0; number < kShapes; ++number) expected[number] = run(lone, number);

    const inference::Predictor shared = fresh();
    std::latch start(kClones);
    std::vector<std::jthread> workers(kClones);
    for (int i = 0; i < kClones; ++i) {
      workers[i] = std::jthread([&, i] {
        start.arrive_and_wait();
        const inference::Predictor clone = shared.clone();
        // Two at a time race for the same shape, and the pairs for different ones.
        for (int turn = 0; turn < kShapes + 10; ++turn) {
          const int number = (i / 2 * 11 + turn) % kShapes;
          EXPECT_TRUE(checks::same_bits(run(clone, number), expected[number])) << number;
        }
      });
    }
  }
}

}  // namespace
}  // namespace oarlock

// Trains a small network to tell whether a point lies inside a circle. Writes the network to
// circle.onnx, and its data to circle.npz.

#include <oarlock/oarlock.h>

#include <iostream>

namespace ol = oarlock;

int main() try {
  ol::seed(0);
  const std::int64_t count = 2048;
  std::vector<float> coordinates;
  std::vector<std::int64_t> labels;
  for (std::int64_t i = 0; i < count; ++i) {
    const auto x = static_cast<float>(2 * ol::io::random_uniform() - 1);
    const auto y = static_cast<float>(2 * ol::io::random_uniform() - 1);
    coordinates.insert(coordinates.end(), {x, y});
    labels.push_back(x * x + y * y < 0.6 ? 1 : 0);
  }
  const ol::Tensor points({count, 2}, coordinates);
  const ol::Tensor inside({count}, labels);
  const ol::io::TensorDataset data({points, inside});

  const ol::nn::Sequential network{ol::nn::Linear(2, 64), ol::nn::ReLU(), ol::nn::Linear(64, 2)};
  const ol::Model model(network, {{"points", {-1, 2}}});
  model.prepare({.optimizer = ol::optimizer::Adam(0.01),
                 .loss = ol::nn::CrossEntropyLoss(),
                 .metrics = {ol::metric::Accuracy()}});
  const ol::FitResult result = model.fit(data, {}, {.batch_size = 64, .epochs = 15, .verbose = 0});

  model.save("circle", {.training = false});
  ol::io::write_npz("circle.npz", {{"points", points}, {"label", inside}});
  std::cout << "accuracy " << result.train.at("acc") << '\n';
} catch (const ol::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

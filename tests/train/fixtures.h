#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iterator>

#include "data/files.h"
#include "oarlock/model.h"
#include "oarlock/nn.h"
#include "support/checks.h"

namespace oarlock::fixtures {

/// Four features, and one of three classes: where the largest of the first three lies.
inline io::TensorDataset samples(std::int64_t count, unsigned seed = 1) {
  const Tensor x = checks::random_tensor({count, 4}, seed);
  Ints labels;
  for (std::int64_t i = 0; i < count; ++i) {
    const auto row = x.span<const float>().subspan(4 * i, 3);
    labels.push_back(std::ranges::max_element(row) - row.begin());
  }
  return io::TensorDataset({x, Tensor({count}, labels)});
}

inline nn::AnyLayer plain_network() {
  return nn::Sequential{nn::Linear(4, 8), nn::Tanh(), nn::Linear(8, 3)};
}

/// With running statistics and random masks.
inline nn::AnyLayer noisy_network() {
  return nn::Sequential{nn::Linear(4, 8), nn::BatchNorm(8), nn::Dropout(0.25), nn::Linear(8, 3)};
}

inline Model classifier(const nn::AnyLayer& network, const optimizer::Optimizer& optimizer) {
  const Model model(network, {{"x", {-1, 4}}}, {{"y", {-1}, int64}});
  model.prepare({.optimizer = optimizer,
                 .loss = nn::CrossEntropyLoss(),
                 .metrics = {metric::Accuracy()},
                 .place = CPUPlace(1)});
  return model;
}

/// Calls a function at each event.
class Listener : public callbacks::Callback {
 public:
  using Function = std::function<void(callbacks::Event, const callbacks::Run&)>;
  explicit Listener(Function function) : function_(std::move(function)) {}
  void on(callbacks::Event event, std::int64_t, const Logs&) override { function_(event, run()); }

 private:
  Function function_;
};

inline ::testing::AssertionResult same_state(const StateDict& actual, const StateDict& expected) {
  if (actual.size() != expected.size()) return ::testing::AssertionFailure() << "other keys";
  for (const auto& [name, value] : expected) {
    auto result = checks::same_bits(actual.at(name), value);
    if (!result) return result << " in " << name;
  }
  return ::testing::AssertionSuccess();
}

inline std::string contents(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

class Training : public ::testing::Test {
 protected:
  Training() { seed(1); }

  io_test::Folder scratch;
  std::string folder = scratch.path();
  io::TensorDataset train = samples(22);
  io::TensorDataset test = samples(11, 2);
};

}  // namespace oarlock::fixtures

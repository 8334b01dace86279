#include "job/head_first.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <vector>

#include "base/ints.h"
#include "fine_tune/inputs.h"
#include "fine_tune/state.h"
#include "ir/graph.h"
#include "ir/op.h"
#include "ir/slot.h"
#include "job/best_weights.h"
#include "oarlock/nn.h"
#include "oarlock/ops.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"

namespace oarlock::job {
namespace {

/// A linear layer gains little from more, and their features stay in memory.
constexpr std::int64_t kMostSamples = 20'000;
constexpr std::int64_t kBatchSize = 64;

/// The operands of `features @ weight + bias`, with the last two by their slots' names.
struct LastLinear {
  Variable features;
  std::string weight;
  std::string bias;
};

std::optional<LastLinear> last_linear(const Variable& output) {
  ir::Graph& graph = ir::Access::graph(output);
  const auto behind = [&](ir::ValueId value) {
    const ir::Node* node = graph.producer(value);
    while (node->op->has(ir::kView) || node->is(ir::kIdentity) || node->is(ops::kCast)) {
      node = graph.producer(node->inputs[0]);
    }
    return node;
  };
  const ir::Node* add = behind(ir::Access::id(output));
  if (output.rank() != 2 || !add->is(ops::kAdd)) return {};
  const ir::Node* product = behind(add->inputs[0]);
  const ir::Node* bias = behind(add->inputs[1]);
  if (!product->is(ops::kMatmul) || !bias->is(ir::kRead)) return {};
  const ir::Node* weight = graph.producer(product->inputs[1]);
  const Variable features = ir::Access::variable(graph, product->inputs[0]);
  if (!weight->is(ir::kRead) || features.rank() != 2 || features.dtype() != float32) return {};
  return LastLinear{features, weight->slot->name, bias->slot->name};
}

/// Gives what the network's last linear layer takes.
class Features : public nn::Layer {
 public:
  explicit Features(const nn::AnyLayer& network) : network_(add_sublayer("network", network)) {}

  Variables forward_all(const Variables& inputs) const override {
    return {last_linear(network_->call(inputs).front()).value().features};
  }

 private:
  nn::AnyLayer network_;
};

/// The features and the labels of the samples, or of a random part of them.
io::Fields cached(const inference::Predictor& features, const io::Dataset& data,
                  std::int64_t batch_size, std::uint64_t seed) {
  Ints order = io::permutation(data.size(), seed, -2);
  order.resize(std::min(data.size(), kMostSamples / batch_size * batch_size + batch_size));
  io::Fields all;
  for (std::int64_t first = 0; first < std::ssize(order); first += batch_size) {
    const std::int64_t count = std::min(batch_size, std::ssize(order) - first);
    const io::Fields batch = data.batch({order.begin() + first, order.begin() + first + count});
    const io::Fields parts = {features.run({batch.begin(), batch.end() - 1}).front(), batch.back()};
    for (std::size_t i = 0; i < parts.size(); ++i) {
      Ints shape = parts[i].shape();
      shape.front() = std::ssize(order);
      if (first == 0) all.emplace_back(shape, parts[i].dtype());
      std::memcpy(static_cast<char*>(all[i].data()) + first * (parts[i].bytes() / count),
                  parts[i].data(), parts[i].bytes());
    }
  }
  return all;
}

/// The mean of each output's label, where a class number stands for a row with one 1.
std::vector<double> label_means(const Tensor& labels, std::int64_t outputs, bool are_classes) {
  std::vector<double> means(outputs);
  const auto rows = static_cast<double>(labels.shape()[0]);
  for (std::int64_t i = 0; i < labels.size(); ++i) {
    const double label = labels.at(i);
    if (!are_classes) {
      means[i % outputs] += label / rows;
    } else if (label >= 0 && label < static_cast<double>(outputs)) {
      means[static_cast<std::size_t>(label)] += 1 / rows;
    }
  }
  return means;
}

/// `offset + scale * x`, for each output. With it, a probe that starts at 0 gives the best constant
/// answer, and has to learn only numbers near 1. Small updates could never reach a price.
struct Prior {
  Prior(const Tensor& labels, std::int64_t outputs, const std::string& loss)
      : offset(label_means(labels, outputs, loss == "cross_entropy" && is_integer(labels.dtype()))),
        scale(outputs, 1) {
    const auto rows = static_cast<double>(labels.shape()[0]);
    if (loss != "mse") {
      // Half a sample more keeps a class that never occurs finite.
      const double least = 0.5 / rows;
      for (double& share : offset) {
        share = std::log(share + least) - (loss == "bce" ? std::log(1 - share + least) : 0);
      }
      return;
    }
    std::vector<double> squares(outputs);
    for (std::int64_t i = 0; i < labels.size(); ++i) {
      squares[i % outputs] += std::pow(labels.at(i) - offset[i % outputs], 2) / rows;
    }
    std::ranges::transform(squares, scale.begin(), [](double x) { return std::sqrt(x); });
  }

  Variable operator()(const Variable& x) const {
    const auto row = [](const std::vector<double>& values) {
      return constant(Tensor({std::ssize(values)}, values).converted(float32));
    };
    return x * row(scale) + row(offset);
  }

  std::vector<double> offset;
  std::vector<double> scale;
};

/// Centres features, and gives them a mean square of 1, so that one rate suits any model. One scale
/// serves all: a scale of its own would give a nearly constant feature a huge weight.
class Whitening {
 public:
  explicit Whitening(const Tensor& features) : mean_(features.shape()[1]) {
    const auto values = features.span<const float>();
    const auto rows = static_cast<double>(features.shape()[0]);
    for (std::size_t i = 0; i < values.size(); ++i) mean_[i % mean_.size()] += values[i] / rows;
    double squares = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
      squares += std::pow(values[i] - mean_[i % mean_.size()], 2);
    }
    if (squares > 0) scale_ = std::sqrt(static_cast<double>(values.size()) / squares);
  }

  void apply(const Tensor& features) const {
    const auto values = features.span<float>();
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = static_cast<float>((values[i] - mean_[i % mean_.size()]) * scale_);
    }
  }

  /// Makes the head give on plain features what `probe` and `prior` give on whitened ones.
  void fold_into(const NewHead& head, const nn::Layer& probe, const Prior& prior) const {
    const Tensor weight = probe.parameter("weight").value();
    const Tensor bias = probe.parameter("bias").value();
    const auto weights = weight.span<float>();
    const auto biases = bias.span<float>();
    for (std::size_t i = 0; i < biases.size(); ++i) {
      biases[i] = static_cast<float>(prior.offset[i] + prior.scale[i] * biases[i]);
    }
    for (std::size_t i = 0; i < weights.size(); ++i) {
      weights[i] = static_cast<float>(weights[i] * scale_ * prior.scale[i % biases.size()]);
      biases[i % biases.size()] -= static_cast<float>(weights[i] * mean_[i / biases.size()]);
    }
    head.weight.set_value(weight);
    head.bias.set_value(bias);
  }

 private:
  std::vector<double> mean_;
  double scale_ = 1;
};

}  // namespace

std::optional<NewHead> find_new_head(const fine_tune::Tuner& tuner) {
  fine_tune::TunerState& state = fine_tune::TunerState::of(tuner);
  if (!state.has_new_head()) return {};
  const nn::Layer& network = *state.network().trained;
  const auto linear = last_linear(fine_tune::results_of(network, tuner.inputs()).front());
  if (!linear) return {};
  NewHead head;
  for (const Parameter& weight : network.parameters()) {
    if (weight.attr().trainable && weight.name() == linear->weight) head.weight = weight;
    if (weight.attr().trainable && weight.name() == linear->bias) head.bias = weight;
  }
  return head.weight.defined() && head.bias.defined() ? std::optional(head) : std::nullopt;
}

std::int64_t usual_head_epochs(std::int64_t samples) {
  constexpr std::int64_t kUpdates = 600;
  const std::int64_t steps = ceil_div(std::min(samples, kMostSamples), kBatchSize);
  return std::clamp<std::int64_t>(kUpdates / steps, 10, 100);
}

void train_head(const fine_tune::Tuner& tuner, const NewHead& head, const Datasets& sets,
                std::int64_t epochs, std::int64_t batch_size, std::uint64_t seed) {
  fine_tune::TunerState& state = fine_tune::TunerState::of(tuner);
  const inference::Predictor features = inference::create_predictor(
      {.place = state.options.place}, Features(state.network().trained), tuner.inputs());
  const io::Fields train = cached(features, *sets.train, batch_size, seed);
  const Whitening whitening(train.front());
  whitening.apply(train.front());

  const std::int64_t width = head.weight.shape()[0];
  const nn::Linear probe(width, head.weight.shape()[1],
                         {.weight_attr = {.initializer = nn::initializer::Constant(0)}});
  const Prior prior(train.back(), head.weight.shape()[1], tuner.loss());
  const Model model(nn::Sequential{probe, nn::Lambda("Prior", nn::Lambda::Unary(prior))});
  // An update then moves a logit by about the same amount, whatever the width.
  const double rate = 0.05 / std::sqrt(static_cast<double>(width));
  const std::int64_t updates = epochs * ceil_div(train.front().shape()[0], kBatchSize);
  model.prepare(tuner.preparation(fine_tune::make_optimizer(
      {.learning_rate = rate, .weight_decay = 0.1, .schedule = "cosine", .updates = updates})));
  FitOptions options{.batch_size = kBatchSize, .epochs = epochs, .verbose = 0, .seed = seed};
  DataSource eval;
  if (sets.eval) {
    const io::Fields held_out = cached(features, *sets.eval, batch_size, seed);
    whitening.apply(held_out.front());
    eval = std::make_shared<io::TensorDataset>(held_out);
    options.callbacks.emplace_back(BestWeights(true, 0));
  }
  model.fit(std::make_shared<io::TensorDataset>(train), eval, options);
  whitening.fold_into(head, probe, prior);
}

}  // namespace oarlock::job

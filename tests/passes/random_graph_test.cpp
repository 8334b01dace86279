// Seeded random training programs, under random switches and fetch lists, against the reference
// backend with every switch off.

#include <array>

#include "base/philox.h"
#include "oarlock/nn.h"
#include "oarlock/optimizer.h"
#include "runtime/overlap_checker.h"
#include "support/remote_device.h"

namespace oarlock::checks {
namespace {

namespace F = nn::functional;

constexpr std::int64_t kChannels = 6;
constexpr std::int64_t kSide = 6;

// Every value is [B, 6, 6, 6] and of order one, so that any block can follow any other.
class RandomGraph {
 public:
  explicit RandomGraph(std::uint32_t number) : key_{.stream = number} {
    values_.push_back(data("x", {-1, kChannels, kSide, kSide}));
    for (std::size_t block = 3 + pick(8); block > 0; --block) values_.push_back(next_block());
    loss = mean(sin(values_.back())) + mean(tanh(any_value()) * any_value());
    loss = loss + mean(values_.back() * weight({kSide}));
  }

  std::size_t pick(std::size_t count) { return philox(key_, draws_++)[0] % count; }

  Variable loss;

 private:
  Variable any_value() { return pick(2) == 0 ? values_.back() : values_[pick(values_.size())]; }

  Variable weight(const Ints& shape) {
    for (const Parameter& known : weights_) {
      if (known.shape() == shape && pick(4) == 0) return known.variable();
    }
    const ParamAttr attr{.initializer = nn::initializer::Uniform(-0.4, 0.4),
                         .learning_rate = pick(3) == 0 ? 0.5 : 1,
                         .trainable = shape.size() == 1 || pick(6) != 0};
    return weights_.emplace_back(create_parameter(shape, float32, attr)).variable();
  }

  Variable activation(const Variable& x) {
    const std::array<Variable (*)(const Operand&), 6> choices = {
        F::relu,
        F::relu6,
        tanh,
        sigmoid,
        [](const Operand& value) { return F::gelu(value); },
        [](const Operand& value) { return value.variable(); }};
    return choices.at(pick(choices.size()))(x);
  }

  Variable convolved(const Variable& x) {
    const std::size_t kind = pick(3);
    if (kind == 0) return F::conv(x, weight({kChannels, kChannels, 1, 1}));
    if (kind == 1)
      return F::conv(x, weight({kChannels, 1, 3, 3}), {}, {.padding = {1}, .groups = kChannels});
    return F::conv(x, weight({kChannels, kChannels, 3, 3}),
                   pick(2) == 0 ? weight({kChannels}) : Variable(), {.padding = {1}});
  }

  // A large epsilon keeps a dead channel from magnifying rounding.
  Variable batch_normalized(const Variable& x) {
    return F::batch_norm(x, create_state({kChannels}, float32, 0),
                         create_state({kChannels}, float32, 1), weight({kChannels}) + 1,
                         weight({kChannels}), {.training = pick(5) != 0, .epsilon = 0.1});
  }

  Variable viewed(const Variable& x) {
    const auto axis = static_cast<std::int64_t>(1 + pick(3));
    switch (pick(5)) {
      case 0:
        return swap_axes(x, axis, 3);
      case 1:
        return flip(x, {axis});
      case 2:
        return reshape(flatten(swap_axes(x, 1, 2), 1), x.shape());
      case 3:
        return concat({slice(x, axis, 2, {}), split(any_value(), {2, 4}, axis)[0]}, axis);
      default:
        return gather(x, constant(random_indices({kSide}, kSide, pick(100))), axis);
    }
  }

  Variable attended(const Variable& x) {
    if (pick(2) == 0)
      return F::attention(x, any_value(), any_value(), {},
                          {.causal = pick(2) == 0, .dropout = pick(2) * 0.2});
    Variable scores = matmul(x, any_value(), false, true) * 0.4;
    if (pick(2) == 0)
      scores =
          scores + (pick(2) == 0 ? weight({kSide, kSide}) : triu(full({kSide, kSide}, -1e9), 1));
    return matmul(F::dropout(F::softmax(scores), pick(2) * 0.2), any_value());
  }

  Variable normalized(const Variable& x) {
    if (pick(2) == 0) return F::layer_norm(x, 1, weight({kSide}), weight({kSide}), 0.1);
    const Variable deviation = x - mean(x, {-1}, true);
    return deviation / sqrt(mean(square(deviation), {-1}, true) + 0.1) * weight({kSide});
  }

  Variable next_block() {
    const Variable x = any_value();
    switch (pick(12)) {
      case 0:
        return activation(x + any_value());
      case 1:
        return x + activation(viewed(any_value()));
      case 2:
        return tanh(x * viewed(x)) * weight({kChannels, 1, 1});
      case 3:
        return x - mean(activation(x * 2), {static_cast<std::int64_t>(pick(4))}, true);
      case 4:
        return activation(F::linear(x, weight({kSide, kSide}), weight({kSide}))) + any_value();
      case 5:
        return activation(batch_normalized(pick(3) == 0 ? x : convolved(x)));
      case 6:
        return activation(batch_normalized(convolved(x)) +
                          (pick(2) == 0 ? any_value() : batch_normalized(convolved(any_value()))));
      case 7:
        return convolved(activation(x));
      case 8:
        return attended(x);
      case 9:
        return normalized(x);
      case 10:
        return 0.5 * x * (1 + erf(x / 1.4142135623730951));
      default:
        return F::dropout(F::avg_pool(x, {.kernel_size = {3}, .stride = {1}, .padding = {1}}),
                          0.25) +
               detach(x);
    }
  }

  RandomKey key_;
  std::uint64_t draws_ = 0;
  Variables values_;
  std::vector<Parameter> weights_;
};

class RandomGraphs : public InProgram, public ::testing::WithParamInterface<std::uint32_t> {
 protected:
  std::vector<Tensor> train(const Place& place, const Program& program,
                            const BuildStrategy& strategy, const FetchList& fetches) {
    executor.run(startup);
    const CompiledProgram compiled(program, strategy);
    std::vector<Tensor> results;
    for (const unsigned rows : {3, 2}) {
      for (const Tensor& result : Executor(place).run(
               compiled, {{"x", random_tensor({rows, kChannels, kSide, kSide}, rows)}}, fetches)) {
        results.push_back(result);
      }
    }
    for (const std::string& name : scope.names()) results.push_back(scope.get(name));
    return results;
  }
};

TEST_P(RandomGraphs, AgreeWithTheReferenceBackend) {
  RandomGraph graph(GetParam());
  optimizer::Momentum(0.1).minimize(graph.loss);
  FetchList fetches = {graph.loss};
  const Variables all = main.list_vars();
  for (std::size_t extra = graph.pick(4); extra > 0; --extra)
    fetches.emplace_back(all[graph.pick(all.size())]);
  BuildStrategy strategy = checked_strategy();
  for (const BuildStrategy::Switch& item : BuildStrategy::switches())
    strategy.*item.member = graph.pick(4) != 0;

  const std::vector<Tensor> expected =
      train(ReferencePlace(), main, BuildStrategy::none(), fetches);
  const Program program = main.clone();
  if (graph.pick(4) == 0) strategy = apply_build_strategy(program, startup, strategy);
  const Place place = CPUPlace(static_cast<int>(1 + graph.pick(2)));
  const std::vector<Tensor> actual = train(place, program, strategy, fetches);
  const std::vector<Tensor> on_device =
      train(remote::place(0, place.threads), program, strategy, fetches);
  EXPECT_TRUE(
      no_live_buffers_overlap(program, strategy, {{"x", {3, kChannels, kSide, kSide}}}, fetches));
  strategy.enable_inplace = strategy.memory_optimize = strategy.recompute = false;
  const std::vector<Tensor> without_reuse = train(place, program, strategy, fetches);

  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < expected.size(); ++i) {
    ASSERT_TRUE(close(actual[i], expected[i], 1e-4)) << "result " << i;
    ASSERT_TRUE(same_bits(without_reuse[i], actual[i])) << "result " << i;
    ASSERT_TRUE(same_bits(on_device[i], actual[i])) << "result " << i;
  }
}

// OARLOCK_RANDOM_GRAPHS asks for a longer search.
std::uint32_t graph_count() {
  const char* wanted = std::getenv("OARLOCK_RANDOM_GRAPHS");
  return wanted != nullptr ? std::stoul(wanted) : 120;
}

INSTANTIATE_TEST_SUITE_P(Seeded, RandomGraphs, ::testing::Range(0U, graph_count()));

}  // namespace
}  // namespace oarlock::checks

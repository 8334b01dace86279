#include <numbers>

#include "nn/harness.h"
#include "oarlock/unique_name.h"

namespace oarlock::nn_test {
namespace {

using Names = std::vector<std::string>;

template <class Table>
Names names_of(const Table& table) {
  Names names;
  for (const auto& entry : table) names.push_back(entry.first);
  return names;
}

struct Block : nn::Layer {
  nn::Linear fc = add_sublayer("fc", nn::Linear(2, 2));
  nn::BatchNorm norm = add_sublayer("norm", nn::BatchNorm1D(2));
  Variable forward(const Variable& x) const override { return x + norm(fc(x)); }
};

struct SumAndProduct : nn::Layer {
  Variables forward_all(const Variables& inputs) const override {
    const Variables pair = expect_inputs(inputs, 2, 2);
    return {pair[0] + pair[1], pair[0] * pair[1]};
  }
};

TEST(Layer, NamesItsMembersByStructure) {
  const nn::Layer network;
  network.add_sublayer("blocks", nn::LayerList({Block()}));
  EXPECT_EQ(names_of(network.named_parameters()),
            (Names{"blocks.0.fc.weight", "blocks.0.fc.bias", "blocks.0.norm.weight",
                   "blocks.0.norm.bias"}));
  EXPECT_EQ(network.state_dict().count("blocks.0.norm._variance"), 1);
  EXPECT_EQ(names_of(network.named_sublayers()),
            (Names{"blocks", "blocks.0", "blocks.0.fc", "blocks.0.norm"}));
  EXPECT_EQ(to_string(nn::Sequential{nn::Linear(2, 3), nn::ReLU()}),
            "Sequential()\n  0: Linear(weight: [2, 3], bias: [3])\n  1: ReLU()");
  expect_refusal([&] { network.sublayer("blocks")->add_sublayer("up", network); }, "itself");
}

TEST(Layer, ListsSublayersThatShareAFullName) {
  const auto fresh = [] {
    const UniqueNameGuard guard;
    return nn::ReLU();
  };
  const auto first = fresh();
  const auto second = fresh();
  ASSERT_EQ(first.full_name(), second.full_name());
  EXPECT_EQ(names_of(nn::Sequential{first, second, first}.named_sublayers()), (Names{"0", "1"}));
}

TEST(Layer, ListsATiedWeightOnceAndUsesItTwice) {
  const nn::Linear first(1, 1, {.bias = false});
  const nn::Linear second(1, 1, {.bias = false});
  const nn::Sequential both{first, second};
  second.add_parameter("weight", first.weight());
  EXPECT_EQ(both.parameters().size(), 1);
  const Tensor three = floats({1, 1}, {3});
  both.set_state_dict({{"0.weight", three}, {"1.weight", three}});
  expect_near(value_of(both, floats({1, 1}, {2})), {18});
  expect_refusal([&] { both.set_state_dict({{"0.weight", three}, {"1.weight", Tensor({1, 1})}}); },
                 "one parameter");
}

TEST(Layer, ARefusedStateDictChangesNothing) {
  const nn::Linear layer(2, 1);
  const Numbers before = numbers(layer.weight().value());
  const Tensor weight = floats({2, 1}, {5, 6});
  expect_refusal([&] { layer.set_state_dict({{"weight", weight}, {"bias", Tensor({2})}}); },
                 "'bias' is float32[1], but the state dict has float32[2]");
  expect_refusal([&] { layer.set_state_dict({{"weight", weight}}); }, "lacks 'bias'");
  EXPECT_EQ(numbers(layer.weight().value()), before);

  const UnmatchedKeys keys = layer.set_state_dict({{"weight", weight}, {"other", weight}}, false);
  EXPECT_EQ(keys.missing, Names{"bias"});
  EXPECT_EQ(keys.unexpected, Names{"other"});
  expect_near(value_of(layer, floats({1, 2}, {1, 10})), {65});
}

TEST(Layer, PassesSeveralValuesAlong) {
  const nn::Sequential network{SumAndProduct(), nn::L1Loss()};
  expect_near(value_of([&](const Variable& x) { return network(x, x + 1); }, floats({1}, {3})),
              {5});
  const auto forward = [](const Variable& x) { return nn::Sequential{nn::ReLU()}.forward(x); };
  expect_near(value_of(forward, floats({2}, {-1, 2})), {0, 2});
  expect_refusal([&] { value_of(network, Tensor({1})); }, "takes 2 inputs, not 1");
  expect_refusal(
      [] { value_of([](const Variable& x) { return SumAndProduct()(x, x); }, Tensor({1})); },
      "2 outputs");
}

TEST(Layer, ErrorsPointAtTheCallersLine) {
  const nn::Sequential network{Block(), nn::Linear(3, 1)};
  const ProgramGuard guard{Program(), Program()};
  const Variable x = data("x", {-1, 2});
  expect_refusal([&] { network(x); }, "layer_test.cpp:" + std::to_string(__LINE__));
}

TEST(Layer, EvalSwitchesDropoutAndBatchNorm) {
  const nn::BatchNorm norm(1, {.momentum = 0.5, .epsilon = 0});
  const nn::Sequential network{norm, nn::Dropout(1)};
  const Tensor x = floats({2, 1}, {1, 7});
  expect_near(value_of(network, x), {0, 0});
  expect_near(norm.parameter("_mean").value(), {2});
  expect_near(norm.parameter("_variance").value(), {5});
  network.eval();
  expect_near(value_of(network, x), {-1 / std::sqrt(5), std::sqrt(5)});
  expect_near(norm.parameter("_mean").value(), {2});
}

TEST(Layer, Dropout2DDropsWholeChannels) {
  seed(1);
  const Tensor y = value_of(nn::Dropout2D(), Tensor::full({4, 16, 1, 2}, 1));
  double kept = 0;
  for (std::int64_t i = 0; i < y.size(); i += 2) {
    EXPECT_EQ(y.at(i), y.at(i + 1));
    kept += y.at(i) / 2;
  }
  EXPECT_NEAR(kept, 32, 16);
}

TEST(Layer, ConvolutionsAndPoolsFollowTheirOptions) {
  const ParamAttr ones{.initializer = nn::initializer::Constant(1)};
  const Tensor signal = floats({1, 1, 4}, {1, 2, 3, 4});
  expect_near(
      value_of(nn::Conv1D(1, 1, 2, {.stride = 2, .weight_attr = ones, .bias_attr = ones}), signal),
      {4, 8});
  expect_near(value_of(nn::Conv1DTranspose(1, 1, 2, {.weight_attr = ones}), signal),
              {1, 3, 5, 7, 4});
  const nn::Conv wrapping =
      nn::Conv2D(1, 1, {1, 3},
                 {.padding = {0, 1}, .padding_mode = nn::PadMode::circular, .weight_attr = ones});
  expect_near(value_of(wrapping, signal.reshaped({1, 1, 1, 4})), {7, 6, 9, 8});
  expect_near(value_of(nn::MaxPool1D(3, {.ceil_mode = true}), signal), {3, 4});
  expect_near(value_of(nn::AvgPool1D(2, {.padding = 1, .exclusive = false}), signal),
              {0.5, 2.5, 2});
  expect_near(value_of(nn::AdaptiveMaxPool2D({2, 1}), signal.reshaped({1, 1, 2, 2})), {2, 4});
  expect_near(value_of(nn::AdaptiveAvgPool1D(1), signal), {2.5});
  EXPECT_EQ(nn::Conv2DTranspose(4, 6, {3, 5}, {.groups = 2}).weight().shape(), (Ints{4, 3, 3, 5}));
  expect_refusal([] { nn::Conv2D(4, 6, 3, {.groups = 4}); }, "4 groups do not divide");
  expect_refusal([&] { value_of(nn::MaxPool2D(2), signal); }, "[N, C, H, W]");
}

TEST(Layer, NormsCoverTheirAxes) {
  const Tensor x = floats({1, 2, 2}, {1, 3, 5, 7});
  const double s = std::sqrt(5);
  const Numbers jointly = {-3 / s, -1 / s, 1 / s, 3 / s};
  expect_near(value_of(nn::LayerNorm({2, 2}, {.epsilon = 0}), x), jointly);
  expect_near(value_of(nn::GroupNorm(1, 2, {.epsilon = 0}), x), jointly);
  expect_near(value_of(nn::InstanceNorm(2, {.epsilon = 0}), x), {-1, 1, -1, 1});
  expect_near(value_of(nn::RMSNorm(2, 0), x), {1 / s, 3 / s, 5 / std::sqrt(37), 7 / std::sqrt(37)});
  expect_refusal([&] { value_of(nn::LayerNorm(4, {.weight = false, .bias = false}), x); },
                 "must be [4]");
}

TEST(Layer, EmbeddingReadsItsPaddingRowAsZeros) {
  const nn::Embedding table(
      3, 1,
      {.padding_idx = -1,
       .weight_attr = {.initializer = nn::initializer::Assign(floats({3, 1}, {4, 5, 6}))}});
  expect_near(value_of(table, Tensor({3}, Ints{1, 2, 0})), {5, 0, 4});
}

TEST(Layer, AttentionKeepsHeadsApartAndObeysItsMask) {
  const Initializer identity = nn::initializer::Assign(floats({2, 2}, {1, 0, 0, 1}));
  const nn::MultiHeadAttention attention(2, 2,
                                         {.linear = {.weight_attr = {.initializer = identity}}});
  const auto mix = [](double query, double a, double b) {
    return (a * std::exp(query * a) + b * std::exp(query * b)) /
           (std::exp(query * a) + std::exp(query * b));
  };
  const Tensor x = floats({1, 2, 2}, {1, -1, 2, 0.5});
  expect_near(value_of(attention, x),
              {mix(1, 1, 2), mix(-1, -1, 0.5), mix(2, 1, 2), mix(0.5, -1, 0.5)});
  const auto second_only = [&](const Variable& query) {
    return attention(query, {}, {}, constant(Tensor({1, 1, 1, 2}, Ints{0, 1})));
  };
  expect_near(value_of(second_only, x), {2, 0.5, 2, 0.5});
}

TEST(Layer, TheEncoderLayerNormalisesBeforeOrAfter) {
  for (const bool before : {false, true}) {
    const nn::TransformerEncoderLayer layer(4, 2, 8,
                                            {.activation = nn::Tanh(), .normalize_before = before});
    layer.eval();
    const auto part = [&](const char* name, const Variable& x) { return layer.sublayer(name)(x); };
    const auto dense = [&](const Variable& x) { return part("linear2", tanh(part("linear1", x))); };
    const auto by_hand = [&](const Variable& x) {
      if (before) {
        const Variable y = x + part("self_attn", part("norm1", x));
        return y + dense(part("norm2", y));
      }
      const Variable y = part("norm1", x + part("self_attn", x));
      return part("norm2", y + dense(y));
    };
    expect_near(value_of(layer, wave({2, 3, 4})), numbers(value_of(by_hand, wave({2, 3, 4}))));
  }
}

TEST(Initializer, DrawsHaveTheStatedSpread) {
  namespace init = nn::initializer;
  struct Case {
    Initializer initializer;
    double mean, std, reach;
  };
  const double fan_in = 50 * 4;
  const double xavier = std::sqrt(2 / (fan_in + 100 * 4));
  const double kaiming = std::sqrt(2 / fan_in);
  const double density = std::exp(-2) / std::sqrt(2 * std::numbers::pi);
  const double truncated = std::sqrt(1 - 4 * density / std::erf(std::numbers::sqrt2));
  const std::vector<Case> cases = {
      {init::Uniform(1, 3), 2, 1 / std::numbers::sqrt3, 1},
      {init::Normal(1, 2), 1, 2, 12},
      {init::TruncatedNormal(1, 2), 1, 2 * truncated, 4},
      {init::XavierUniform(), 0, xavier, std::numbers::sqrt3 * xavier},
      {init::XavierNormal(), 0, xavier, 6 * xavier},
      {init::KaimingUniform(), 0, kaiming, std::numbers::sqrt3 * kaiming},
      {init::KaimingNormal({.fan_in = 4, .nonlinearity = "tanh"}), 0, 5.0 / 6, 5}};
  seed(3);
  for (const Case& test : cases) {
    const Numbers values = numbers(
        create_parameter({100, 50, 2, 2}, float32, {.initializer = test.initializer}).value());
    double total = 0;
    double squares = 0;
    for (const double value : values) {
      ASSERT_LE(std::abs(value - test.mean), test.reach * (1 + 1e-6));
      total += value - test.mean;
      squares += std::pow(value - test.mean, 2);
    }
    // Four standard errors.
    EXPECT_NEAR(total / 20000, 0, 0.03 * test.std);
    EXPECT_NEAR(std::sqrt(squares / 20000), test.std, 0.02 * test.std);
  }
  expect_refusal(
      [] { nn::Linear(2, 2, {.weight_attr = {.initializer = init::Assign(Tensor({4}))}}); },
      "the value is [4]");
}

}  // namespace
}  // namespace oarlock::nn_test

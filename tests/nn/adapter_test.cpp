#include "nn/adapter.h"

#include <algorithm>
#include <cmath>

#include "nn/frozen_matrices.h"
#include "oarlock/oarlock.h"
#include "support/checks.h"

namespace oarlock::checks {
namespace {

using Names = std::vector<std::string>;

/// An embedding, a product in each layout and on each side, and a head that is tied to the first.
struct Network : nn::Layer {
  Network() {
    seed(3);
    const Parameter table = add_sublayer("embed", nn::Embedding(11, 6)).weight();
    add_sublayer("plain", nn::Linear(6, 7));
    const Initializer normal = nn::initializer::Normal(0, 0.5);
    add_parameter("turned.weight", {5, 7}, normal);
    add_parameter("left", {6, 5}, normal);
    add_sublayer("head", nn::Layer()).add_parameter("weight", table);
  }

  Variable forward(const Variable& ids) const override {
    const Variable x = sublayer("embed")(ids);
    const Variable y = matmul(tanh(sublayer("plain")(x)), parameter("turned.weight"), false, true);
    const Variable z = x + swap_axes(matmul(parameter("left"), y, false, true), 0, 1);
    return matmul(z, sublayer("head")->parameter("weight"), false, true);
  }
};

const std::vector<InputSpec> kInputs = {{"ids", {-1}, int64}};
const Tensor kIds({4}, Ints{3, 0, 10, 3});

Parameter weight_of(const nn::Layer& network, const std::string& name) {
  const NamedParameters state = network.named_state();
  return std::ranges::find(state, name, &NamedParameters::value_type::first)->second;
}

Names trained_names(const nn::Layer& network) {
  Names names;
  for (const auto& [name, weight] : network.named_parameters()) {
    if (weight.attr().trainable) names.push_back(name);
  }
  return names;
}

void shake(const nn::Layer& network) {
  unsigned count = 0;
  for (const std::string& name : trained_names(network))
    weight_of(network, name).set_value(random_tensor(weight_of(network, name).shape(), ++count));
}

/// The output, and the gradient of the sum of its squares by each of these weights.
std::vector<Tensor> results_of(const nn::Layer& network, const Names& weights = {}) {
  const Program program;
  const ProgramGuard guard(program, Program());
  FetchList fetches;
  const Variable y = network(data("ids", {-1}, int64));
  fetches.emplace_back(y);
  if (!weights.empty()) {
    const std::vector<ParameterGradient> all = append_backward(sum(square(y)));
    for (const std::string& name : weights) {
      fetches.emplace_back(
          std::ranges::find(all, weight_of(network, name), &ParameterGradient::parameter)
              ->gradient);
    }
  }
  return Executor().run(program, {{"ids", kIds}}, fetches);
}

/// `scale` times the product, by plain loops. Either operand may be read transposed.
Tensor product(const Tensor& a, bool turns_a, const Tensor& b, bool turns_b, double scale) {
  const auto at = [](const Tensor& m, bool turned, std::int64_t i, std::int64_t j) {
    return turned ? m.at(j * m.shape()[1] + i) : m.at(i * m.shape()[1] + j);
  };
  const Ints shape = {a.shape()[turns_a ? 1 : 0], b.shape()[turns_b ? 0 : 1]};
  std::vector<double> sums(shape[0] * shape[1]);
  for (std::int64_t n = 0; n < std::ssize(sums); ++n) {
    for (std::int64_t k = 0; k < a.shape()[turns_a ? 0 : 1]; ++k)
      sums[n] += scale * at(a, turns_a, n / shape[1], k) * at(b, turns_b, k, n % shape[1]);
  }
  return Tensor(shape, sums).converted(float32);
}

TEST(Adapter, TakesEachProductButTheHeadAndStartsAsNoChange) {
  const Network network;
  const Tensor before = results_of(network).front();
  nn::add_lora(network, kInputs, {.rank = 2});
  EXPECT_EQ(trained_names(network),
            (Names{"plain.lora_A.weight", "plain.lora_B.weight", "turned.lora_A.weight",
                   "turned.lora_B.weight", "left.lora_A.weight", "left.lora_B.weight"}));
  EXPECT_EQ(weight_of(network, "left.lora_A.weight").shape(), (Ints{2, 5}));
  EXPECT_EQ(weight_of(network, "plain.lora_B.weight").shape(), (Ints{7, 2}));
  EXPECT_TRUE(close(results_of(network).front(), before, 1e-6));
  EXPECT_TRUE(refused([&] { nn::add_lora(network, kInputs, {}); }, {"has an adapter already"}));
}

TEST(Adapter, GivesTheResultsAndGradientsOfTheSummedWeights) {
  const Network network;
  nn::add_lora(network, kInputs, {.rank = 3, .alpha = 0.5, .rslora = true, .targets = ".*"});
  shake(network);
  const double scale = 0.5 / std::sqrt(3.0);
  const auto value = [&](const std::string& name) { return weight_of(network, name).value(); };
  const std::map<std::string, std::string> layers = {{"plain", "plain.weight"},
                                                     {"turned", "turned.weight"},
                                                     {"left", "left"},
                                                     {"head", "head.weight"}};
  const Network summed;
  summed.sublayer("head")->add_parameter("weight", {11, 6}, nn::initializer::Constant(0));
  for (const auto& [layer, name] : layers) {
    const Tensor a = value(layer + ".lora_A.weight");
    const Tensor b = value(layer + ".lora_B.weight");
    const Tensor sum =
        layer == "plain" ? product(a, true, b, true, scale) : product(b, false, a, false, scale);
    const Tensor base = value(name);
    for (std::int64_t i = 0; i < sum.size(); ++i) sum.span<float>()[i] += base.span<float>()[i];
    weight_of(summed, name).set_value(sum);
    EXPECT_TRUE(close(nn::merged_value(weight_of(network, name)), sum, 1e-6)) << name;
  }
  EXPECT_TRUE(same_bits(nn::merged_value(weight_of(network, "embed.weight")),
                        weight_of(summed, "embed.weight").value()));

  for (const auto& [layer, name] : layers) {
    const Names factors = {layer + ".lora_A.weight", layer + ".lora_B.weight"};
    const std::vector<Tensor> actual = results_of(network, factors);
    const std::vector<Tensor> plain = results_of(summed, {name});
    const bool turned = layer == "plain";
    EXPECT_TRUE(close(actual[0], plain[0], 1e-5));
    EXPECT_TRUE(close(actual[1], product(value(factors[1]), true, plain[1], turned, scale), 1e-5));
    EXPECT_TRUE(close(actual[2], product(plain[1], turned, value(factors[0]), true, scale), 1e-5));
  }
}

TEST(Adapter, NeverFormsTheSumInAStep) {
  const Network network;
  nn::add_lora(network, kInputs, {.rank = 2, .targets = ".*"});
  const Program program;
  const ProgramGuard guard(program, Program());
  const Program needed = program.prune({network(data("ids", {-1}, int64))});
  EXPECT_EQ(count_ops(needed, "low_rank_sum"), 0);
  EXPECT_EQ(count_ops(needed, "matmul"), 12);
}

TEST(Adapter, DropsOnlyItsOwnInputAndOnlyInTraining) {
  const Network network;
  const Tensor before = results_of(network).front();
  nn::add_lora(network, kInputs, {.rank = 2, .dropout = 0.5});
  EXPECT_TRUE(close(results_of(network).front(), before, 1e-6));
  shake(network);
  const Network without;
  nn::add_lora(without, kInputs, {.rank = 2});
  shake(without);
  EXPECT_FALSE(close(results_of(network).front(), results_of(without).front(), 0.01));
  network.eval();
  EXPECT_TRUE(same_bits(results_of(network).front(), results_of(without).front()));
}

TEST(Adapter, RefusesBadOptionsAndChangesNothing) {
  const Network network;
  const auto adding = [&](const nn::LoraOptions& options) {
    return [&network, options] { nn::add_lora(network, kInputs, options); };
  };
  EXPECT_TRUE(refused(adding({.targets = "embed"}), {"'embed' matches", "no linear layer"}));
  EXPECT_TRUE(refused(adding({.targets = "("}), {"no regular expression"}));
  EXPECT_TRUE(refused(adding({.rank = 0}), {"rank"}));
  EXPECT_TRUE(refused(adding({.alpha = -1}), {"alpha"}));
  EXPECT_TRUE(refused(adding({.dropout = 1}), {"dropout"}));
  EXPECT_EQ(trained_names(network).size(), network.parameters().size());
  EXPECT_TRUE(refused([] { nn::add_lora(nn::Linear(2, 3), {{"x", {-1, 2}}}, {}); }, {"its head"}));
}

TEST(FrozenMatrices, LieInBlocksAlongTheAxisThatIsSummed) {
  const Network network;
  EXPECT_TRUE(nn::frozen_matrices(network, kInputs).empty());
  nn::add_lora(network, kInputs, {.rank = 2});
  network.freeze();
  std::map<std::string, std::int64_t> axes;
  for (const auto& [weight, axis] : nn::frozen_matrices(network, kInputs))
    EXPECT_TRUE(axes.emplace(weight.name(), axis).second);
  const auto slot = [&](const char* name) { return weight_of(network, name).name(); };
  EXPECT_EQ(axes, (std::map<std::string, std::int64_t>{{slot("embed.weight"), 1},
                                                       {slot("plain.weight"), 0},
                                                       {slot("turned.weight"), 1},
                                                       {slot("left"), 1}}));
}

}  // namespace
}  // namespace oarlock::checks

#include <cmath>
#include <numbers>
#include <random>

#include "passes/recognition_check.h"

namespace oarlock::checks {
namespace {

Variable row_mean(const Variable& x) { return mean(x, {-1}, true); }
Variable deviation(const Variable& x) { return x - row_mean(x); }
Variable spread(const Variable& x) { return row_mean(x * x) + 0.01; }
Variable erf_gelu(const Variable& x) { return 0.5 * x * (1 + erf(x / std::numbers::sqrt2)); }

class WrittenComposite : public RecognitionTest {
 protected:
  WrittenComposite()
      : RecognitionTest("recognize_composites_pass", &BuildStrategy::recognize_composites,
                        {"erf", "tanh", "sqrt", "rsqrt"}) {}

  FetchList trained(const Variable& y) { return with_gradients(y, {x, scale, bias}); }

  Variable layer_norm(const Variable& of) const {
    const Variable d = deviation(of);
    return d * rsqrt(spread(d)) * scale + bias;
  }

  /// The composite and its gradient are all that runs.
  void expect_whole(const Variable& y, const std::string& op) {
    expect_recognised(trained(y));
    EXPECT_EQ(kernels_named(op), 1);
    EXPECT_EQ(kernels_named(op + "_grad"), 1);
    for (const char* name : {"mul", "add", "sub", "sum"}) EXPECT_EQ(kernels_named(name), 0) << name;
  }

  Variable x = input("x", {"B", "T", 8});
  Variable scale = input("scale", {8});
  Variable bias = input("bias", {1, 1, 8});
};

TEST_F(WrittenComposite, FiresOnGeluTextUnlessAConstantIsOffOrAPartIsFetched) {
  const auto program = [](const std::string& factor) {
    return R"(
        %x = input() : float32[3, 4]
        %one = scalar() {value=1.0, dtype="float32"}
        %half = scalar() {value=0.5, dtype="float32"}
        %factor = scalar() {dtype="float32", value=)" +
           factor + R"(}
        %u = mul(%x, %factor)
        %curve = erf(%u)
        %gate = add(%curve, %one)
        %twice = mul(%x, %gate)
        %y = mul(%twice, %half))";
  };
  EXPECT_EQ(rewrites_in(program("0.70710678")), 1);
  EXPECT_EQ(rewrites_in(program("0.7071")), 0);
  EXPECT_EQ(rewrites_in(program("0.70710678"), {"gate"}), 0);
}

TEST_F(WrittenComposite, FiresOnRmsNormTextOnlyForAMeanOverTheLastAxis) {
  const auto program = [](const std::string& axis, const std::string& count) {
    return R"(
        %x = input() : float32[4, 4]
        %squares = mul(%x, %x)
        %total = sum(%squares) {axes=[)" +
           axis + R"(]}
        %count = scalar() {dtype="float32", value=)" +
           count + R"(}
        %mean = div(%total, %count)
        %root = sqrt(%mean)
        %y = div(%x, %root))";
  };
  EXPECT_EQ(rewrites_in(program("1", "4.0")), 1);
  EXPECT_EQ(rewrites_in(program("0", "4.0")), 0);
  EXPECT_EQ(rewrites_in(program("1", "3.0")), 0);
  EXPECT_EQ(rewrites_in(program("1", "4.0"), {"root"}), 0);
}

TEST_F(WrittenComposite, RecognisesGeluInAnyOrder) {
  const double c = std::sqrt(2 / std::numbers::pi);
  const Variable halved = x * 0.5;
  for (const Variable& y :
       {erf_gelu(x), x * (0.5 * (erf(0.70710678F * x) + 1)), (1 + erf(x / sqrt(2.0))) * x / 2,
        x * (0.5 + 0.5 * erf(x * rsqrt(2.0))), halved + halved * erf(x / 1.41421356),
        0.5 * x * (1 + tanh(c * (x + 0.044715 * pow(x, 3)))),
        0.5 * x * (1 + tanh(0.7978845608 * x * (1 + 0.044715 * x * x))),
        x * (0.5 * (tanh(c * x + c * 0.044715 * pow(x, full({}, 3))) + 1))}) {
    expect_whole(y, "gelu");
  }
}

TEST_F(WrittenComposite, FindsGeluAmongOtherArithmetic) {
  expect_recognised(trained(erf_gelu(2 * x * scale + bias) * x + x));
  expect_recognised(trained(erf_gelu(erf_gelu(x))), 2);
}

TEST_F(WrittenComposite, LeavesWhatOnlyLooksLikeGelu) {
  const Variable gate = 1 + erf(x / std::numbers::sqrt2);
  for (const Variable& y : {0.5 * sin(x) * gate, 0.5 * detach(x) * gate, 0.4 * x * gate,
                            x * gate * full({3, 1, 1, 1}, 0.5),
                            0.5 * x * (1 + tanh(0.7978845608 * (x + 0.04 * pow(x, 3))))}) {
    expect_no_match(trained(y));
  }
}

TEST_F(WrittenComposite, RecognisesLayerNormInItsUsualForms) {
  const Variable d = deviation(x);
  const Variable flat = x - unsqueeze(sum(x, {-1}) * 0.125, {-1});
  for (const Variable& y :
       {layer_norm(x), d / sqrt(spread(d)), bias + scale * d / sqrt(spread(d)),
        d * (rsqrt(spread(d)) * scale) + bias, reciprocal(sqrt(spread(d))) * d + bias,
        deviation(x) / sqrt(1e-5 + variance(x, {-1}, false, true)) * scale,
        flat * unsqueeze(pow(mean(square(flat), {-1}) + 1e-5, -0.5), {-1})}) {
    expect_whole(y, "layer_norm");
  }
}

TEST_F(WrittenComposite, RecognisesRmsNorm) {
  for (const Variable& y : {x * rsqrt(spread(x)), scale * (x / sqrt(spread(x))) + bias,
                            x * scale * rsqrt(row_mean(pow(x, 2)))}) {
    expect_whole(y, "rms_norm");
  }
}

TEST_F(WrittenComposite, NormalisesOneRowAndRowsOfAnyLength) {
  x = input("row", {"T"});
  scale = input("row_scale", {"T"});
  bias = input("row_bias", {"T"});
  expect_whole(layer_norm(x), "layer_norm");
  const Variable d = deviation(x);
  expect_recognised(trained(d * rsqrt(spread(d)) * d));
  expect_recognised(trained(x * rsqrt(spread(x)) * x + x));
}

TEST_F(WrittenComposite, LeavesWhatOnlyLooksLikeANorm) {
  x = input("square", {8, 8});
  const Variable d = deviation(x);
  for (const Variable& y :
       {d / sqrt(variance(x, {-1}, true, true)), x / sqrt(spread(d)), d / (sqrt(spread(d)) + 0.1),
        x * sqrt(spread(x)), x * rsqrt(mean(x * x, {-1})), x * rsqrt(detach(spread(x)))}) {
    expect_no_match(trained(y));
  }
}

TEST_F(WrittenComposite, TakesAsMuchOfANormAsItMay) {
  const Variable d = deviation(x);
  const Variable normalized = d * rsqrt(spread(d));
  const FetchList fetch = trained(normalized * scale + bias);
  for (const Variable& needed : {d, normalized}) {
    FetchList more = fetch;
    more.emplace_back(needed);
    expect_recognised(more);
  }
  const Variable frozen_mean = row_mean(x);
  frozen_mean.set_stop_gradient(true);
  const Variable shifted = x - frozen_mean;
  expect_recognised(trained(shifted * rsqrt(spread(shifted))));
}

TEST_F(WrittenComposite, DeclinesANormWhoseVarianceHasNoGradient) {
  const Variable variance = spread(x);
  const Variable y = x * rsqrt(variance);
  expect_declined({y, gradients({y}, {x}, {}, {variance})[0]}, "stops");
}

TEST_F(WrittenComposite, SumsGradientsThroughResidualsAndSharedWeights) {
  const Variable early = sin(x);
  const Variable h = x + erf_gelu(layer_norm(x)) * early;
  const FetchList fetch = trained(h + layer_norm(h) + layer_norm(x));
  expect_recognised(fetch, 4);
  for (const Fetch& one : fetch) EXPECT_GT(compare(main, {one, early}).rewrites, 0);
}

TEST_F(WrittenComposite, SumsTheGradientsOfInterleavedRegions) {
  const Variable first = 0.5 * x;
  const Variable d = deviation(x);
  const Variable between = sin(x);
  const Variable gelu = first * (1 + erf(x / std::numbers::sqrt2));
  EXPECT_EQ(compare(main, trained(gelu * between + d * rsqrt(spread(d)))).rewrites, 2);
}

TEST_F(WrittenComposite, DeclinesSecondOrderGradients) {
  expect_declined(trained(gradients({sin(erf_gelu(x))}, {x})[0]), "differentiated again");
  expect_declined(trained(gradients({sin(layer_norm(x))}, {x})[0]), "differentiated again");
}

TEST_F(WrittenComposite, AppliedInPlaceKeepsEveryValue) {
  const Variable y = x + erf_gelu(layer_norm(x));
  const FetchList fetch = trained(y);
  const Variables all = main.list_vars();
  const FetchList everything(all.begin(), all.end());
  const std::vector<Tensor> expected = as_written(main, everything);
  for (const BuildStrategy& strategy : {only_this_pass(), checked_strategy()}) {
    const BuildStrategy rest = apply_build_strategy(main, startup, strategy);
    expect_results(main, rest, everything, expected);
    expect_results(main, rest, fetch, as_written(main, fetch));
    EXPECT_EQ(kernels_named("layer_norm_grad"), 1);
    EXPECT_EQ(traces_left(), 0);
  }
  EXPECT_EQ(count_ops(main, "layer_norm"), 1);
  expect_recognised(trained(y), 2);
}

// Gradients start, stop and end at random values, inside the regions and between them.
TEST_F(WrittenComposite, KeepsAnyGradientOfABlock) {
  const Variable h = layer_norm(x);
  const Variable scores =
      where(tril(ones({"T", "T"}, boolean)), matmul(h * 0.3, h, false, true), -1e9);
  const Variable y = sin(x + erf_gelu(matmul(nn::functional::softmax(scores), h)));
  Variables values = main.list_vars();
  std::erase_if(values, [](const Variable& value) { return !is_floating(value.dtype()); });

  std::mt19937 random(1);
  const auto any = [&] { return values[random() % values.size()]; };
  const auto some = [&] { return random() % 3 == 0 ? Variables{any()} : Variables{}; };
  std::int64_t rewrites = 0;
  for (int trial = 0; trial < 60; ++trial) {
    SCOPED_TRACE(trial);
    const Program program = main.clone();
    const ProgramGuard guard(program);
    FetchList fetch = {y};
    for (int pass = 0; pass < 2; ++pass) {
      Variables targets = some();
      targets.insert(targets.begin(), y);
      for (const Variable& found : gradients(targets, {x, scale, bias, any()}, {}, some())) {
        if (found.defined() && random() % 4 != 0) fetch.emplace_back(found);
      }
    }
    const std::vector<Tensor> expected = as_written(program, fetch);
    rewrites += compare(program, fetch).rewrites;
    expect_results(program, apply_build_strategy(program, startup, checked_strategy()), fetch,
                   expected);
  }
  EXPECT_GT(rewrites, 60);
}

}  // namespace
}  // namespace oarlock::checks

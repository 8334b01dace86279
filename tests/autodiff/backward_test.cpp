#include "oarlock/nn/initializer.h"
#include "support/checks.h"

namespace oarlock::checks {
namespace {

class Backward : public InProgram {
 protected:
  static Parameter weight(const Floats& values, ParamAttr attr = {}) {
    attr.initializer = nn::initializer::Assign(Tensor({std::ssize(values)}, values));
    return create_parameter({std::ssize(values)}, float32, attr);
  }

  Floats fetch(const Fetch& target) {
    executor.run(startup);
    return executor.run(main, {{"x", Tensor({2, 2}, Floats{1, 2, 3, 4})}}, {target})[0]
        .to_vector<float>();
  }

  Variable x = data("x", {-1, 2});
};

TEST_F(Backward, SumsOverBroadcastAxesAndOverEachUse) {
  const Parameter w = weight({1, -1});
  const auto found = append_backward(sum(x * w) + sum(w * w));
  ASSERT_EQ(found.size(), 1);
  EXPECT_EQ(fetch(found[0].gradient), (Floats{4 + 2, 6 - 2}));
}

TEST_F(Backward, AParametersGradientHasItsShapeEvenWhereAFreeSizeMeetsIt) {
  const Parameter w =
      create_parameter({2, 1}, float32, {.initializer = nn::initializer::Constant(1)});
  const Variable free = data("free", {-1, -1});
  const Variable gradient = append_backward(sum(matmul(free, w))).at(0).gradient;
  EXPECT_EQ(gradient.shape(), (Shape{2, 1}));
  executor.run(startup);
  const Feed feed = {{"free", Tensor({2, 2}, Floats{1, 2, 3, 4})}};
  EXPECT_EQ(executor.run(main, feed, {gradient})[0].to_vector<float>(), (Floats{4, 6}));
}

TEST_F(Backward, SkipsFrozenAndUnusedParameters) {
  const Parameter frozen = weight({2, 3}, {.trainable = false});
  weight({1});
  const Parameter trained = weight({1, 1});
  const auto found = append_backward(sum(x * trained * frozen));
  ASSERT_EQ(found.size(), 1);
  EXPECT_EQ(found[0].parameter, trained);
  EXPECT_EQ(fetch(found[0].gradient), (Floats{8, 18}));
}

TEST_F(Backward, StopsAtDetachAtTheFlagAndAtNoGrad) {
  const Parameter w = weight({1, 1});
  const Variable flagged = w * 10;
  flagged.set_stop_gradient(true);
  const Variable listed = w * 100;
  const auto found = append_backward(sum(w + flagged + listed + detach(w * 1000)), {}, {listed});
  EXPECT_EQ(fetch(found.at(0).gradient), (Floats{1, 1}));
}

TEST_F(Backward, NamesTheGradientOfEveryValueOnTheWay) {
  x.set_stop_gradient(false);
  const Variable hidden = x * weight({2, 3}, {.name = "w"});
  const Variable shifted = hidden + 1;
  append_backward(sum(shifted * x));
  EXPECT_EQ(fetch(hidden.name() + "@GRAD"), (Floats{1, 2, 3, 4}));
  EXPECT_EQ(fetch(shifted.name() + "@GRAD"), (Floats{1, 2, 3, 4}));
  EXPECT_EQ(fetch("w@GRAD"), (Floats{10, 20}));
  EXPECT_EQ(fetch("x@GRAD"), (Floats{5, 13, 13, 25}));
}

TEST_F(Backward, GradientsTakeWeightsIntermediatesAndASecondOrder) {
  const Variable hidden = x * x;
  const Variables first = gradients({hidden * x, hidden}, {x, hidden, exp(x)}, {{}, x});
  EXPECT_EQ(fetch(first[0]), (Floats{5, 20, 45, 80}));
  EXPECT_EQ(fetch(first[1]), (Floats{2, 4, 6, 8}));
  EXPECT_FALSE(first[2].defined());
  EXPECT_EQ(fetch(gradients({first[0]}, {x})[0]), (Floats{10, 20, 30, 40}));
}

TEST_F(Backward, AGradientByARecomputedActivationCountsTheReadersOfItsCopy) {
  const Variable hidden = x * x;
  const Variable w = weight({2, 3}).variable();
  const Variable by_weight = gradients({hidden * w}, {w}, {x})[0];  // the column sums of x * hidden
  apply_build_strategy(main, startup, {});
  ASSERT_NE(to_string(main).find(hidden.name() + ".again"), std::string::npos);
  const Variable by_hidden = gradients({by_weight}, {hidden})[0];
  ASSERT_TRUE(by_hidden.defined());
  EXPECT_EQ(fetch(by_hidden), (Floats{1, 2, 3, 4}));
}

TEST_F(Backward, AParameterReadAfterItsAssignmentCountsAsItself) {
  const Parameter w = weight({1, 2});
  const Variable before = w * 3;
  assign(w * 2, w);
  EXPECT_EQ(fetch(append_backward(sum(before + w * w)).at(0).gradient), (Floats{3 + 4, 3 + 8}));
}

// The gradient alone does not need the sum whose shapes it was derived for.
TEST_F(Backward, AFreeSizeThatWouldStretchIsRefusedEvenIfOnlyTheGradientIsFetched) {
  const Variable y = data("y", {-1, 2});
  const Variable slope = gradients({x + y}, {y})[0];
  const Feed feed = {{"x", Tensor(Ints{3, 2})}, {"y", Tensor(Ints{1, 2})}};
  EXPECT_TRUE(
      refused([&] { executor.run(main, feed, {slope}); }, {"add(float32[3, 2], float32[1, 2])"}));
}

TEST_F(Backward, RefusesWhatHasNoGradient) {
  EXPECT_TRUE(refused([&] { append_backward(x); }, {"one element", "[x.0, 2]"}));
  EXPECT_TRUE(refused([&] { append_backward(argmax(x)); }, {"only floats"}));
  EXPECT_TRUE(refused([&] { gradients({x}, {x}, {x, x}); }, {"as many"}));
}

}  // namespace
}  // namespace oarlock::checks

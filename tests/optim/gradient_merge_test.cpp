#include <limits>

#include "base/ints.h"
#include "oarlock/oarlock.h"
#include "optim/wrapper.h"
#include "support/checks.h"

namespace oarlock::checks {
namespace {

namespace F = nn::functional;
using optimizer::GradientMerge;
using optimizer::Optimizer;
using Loss = std::function<Variable(const Variable& scores, const Variable& labels)>;

/// Of the rows [0, 3), [3, 4), [4, 6) and [6, 12), the second has no valid label.
const Ints kLabels = {0, -100, 2, -100, 1, 1, 2, -100, -100, 0, 2, 1};
const Ints kCuts = {0, 3, 4, 6, 12};

Feed rows(std::int64_t begin, std::int64_t end) {
  const Floats all = random_tensor({12, 4}, 1).to_vector<float>();
  return {{"x", Tensor({end - begin, 4}, Floats(all.begin() + 4 * begin, all.begin() + 4 * end))},
          {"y", Tensor({end - begin}, Ints(kLabels.begin() + begin, kLabels.begin() + end))}};
}

nn::Linear seeded_linear() {
  seed(3);
  return {4, 3};
}

struct Training {
  Training(const Optimizer& optimizer, const Loss& loss, std::int64_t batch = -1,
           const BuildStrategy& strategy = checked_strategy())
      : compiled(program, strategy) {
    const ProgramGuard guard(program, Program());
    const Variable scores = layer(data("x", {batch, 4}));
    optimizer.minimize(loss(scores, data("y", {batch}, int64)));
  }

  void run(const Ints& cuts) const {
    for (std::size_t i = 1; i < cuts.size(); ++i)
      executor.run(compiled, rows(cuts[i - 1], cuts[i]));
  }

  void expect_same_weights(const Training& other) const {
    EXPECT_TRUE(close(layer.weight().value(), other.layer.weight().value(), 2e-6));
    EXPECT_TRUE(close(layer.bias().value(), other.layer.bias().value(), 2e-6));
  }

  nn::Linear layer = seeded_linear();
  Program program;
  CompiledProgram compiled;
  Executor executor;
};

/// Unlike Adam, it shows a gradient of the wrong size.
Optimizer momentum() { return optimizer::Momentum(0.1, {.weight_decay = 0.1}); }

Variable masked(const Variable& scores, const Variable& labels) {
  return sum(square(scores), {1}) * cast(labels >= 0, float32);
}

Variable valid(const Variable& labels) { return sum(cast(labels >= 0, float32)); }
Variable plain_cross_entropy(const Variable& s, const Variable& y) {
  return F::cross_entropy(s, y);
}
Variable penalty() { return sum(square(default_main_program().all_parameters().front())); }

void expect_one_large_batch(const Loss& loss, const Ints& cuts = kCuts, bool fixed_size = false) {
  const Training whole(momentum(), loss);
  const Training parts(GradientMerge(momentum(), std::ssize(cuts) - 1), loss,
                       fixed_size ? cuts[1] : -1);
  for (int step = 0; step < 2; ++step) {
    whole.run({0, 12});
    parts.run(cuts);
  }
  parts.expect_same_weights(whole);
}

TEST(GradientMerge, SumsAndMeansGiveTheUpdateOfOneLargeBatch) {
  using V = const Variable&;
  const auto classes = [] { return constant(Tensor({3}, Floats{0.2F, 1, 5})); };
  const std::map<std::string, Loss> losses = {
      {"valid labels", plain_cross_entropy},
      {"class weights", [&](V s, V y) { return F::cross_entropy(s, y, classes()); }},
      {"nll", [&](V s, V y) { return F::nll_loss(F::log_softmax(s), y, classes()); }},
      {"sum",
       [](V s, V y) { return F::cross_entropy(s, y, {}, {.reduction = nn::Reduction::sum}); }},
      {"sums", [](V s, V y) { return 0 + sum(masked(s, y)) / 3 - sum(s) * 0.5 + 1; }},
      {"sum of row means", [](V s, V) { return sum(mean(square(s), {1})); }},
      {"sum of column means", [](V s, V) { return sum(mean(square(s), {0})); }},
      {"two means", [](V s, V y) { return mean(square(s)) + 2 * mean(masked(s, y)); }},
      {"two heads",
       [](V s, V y) { return F::cross_entropy(s, y) + 0.3 * F::cross_entropy(s * s, y); }},
      {"penalty", [](V s, V y) { return F::cross_entropy(s, y) + 0.1 * penalty(); }},
      {"unguarded", [](V s, V y) { return sum(masked(s, y)) / valid(y); }},
      {"epsilon", [](V s, V y) { return sum(masked(s, y)) / (valid(y) + 1e-9); }},
      {"clipped", [](V s, V y) { return sum(masked(s, y)) / clip(valid(y), 1, {}); }},
      {"divided first", [](V s, V y) { return sum(masked(s, y) / maximum(valid(y), 1)); }},
      {"halved size", [](V s, V) { return sum(square(s)) / (2 * s.dim(0)); }},
      {"scaled guard", [](V s, V y) { return sum(masked(s, y)) / (3 * maximum(valid(y), 1)); }},
      {"chosen count",
       [](V s, V y) { return sum(masked(s, y)) / where(valid(y) > 0, valid(y), 1); }},
      {"power", [](V s, V y) { return sum(masked(s, y)) * pow(valid(y), -1); }},
      {"mean times size", [](V s, V) { return mean(square(s)) * s.dim(0); }},
      {"dot product", [](V s, V y) { return matmul(masked(s, y), ones({s.dim(0)})); }},
      {"dot product over count",
       [](V s, V y) { return matmul(masked(s, y), cast(y >= 0, float32)) / maximum(valid(y), 1); }},
      {"stacked means", [](V s, V y) { return sum(stack({mean(s), mean(masked(s, y))})); }},
      {"stacked sums", [](V s, V y) { return mean(stack({sum(s), sum(masked(s, y))})); }},
      {"reciprocal", [](V s, V y) { return sum(masked(s, y)) * (1 / valid(y)); }},
  };
  for (const auto& [name, loss] : losses) {
    SCOPED_TRACE(name);
    expect_one_large_batch(loss);
  }
}

TEST(GradientMerge, TellsSumsFromMeansWithAFixedBatchSize) {
  using V = const Variable&;
  const std::map<std::string, Loss> losses = {
      {"valid labels", plain_cross_entropy},
      {"mean", [](V s, V) { return 0.5 * mean(square(s)); }},
      {"mean of row sums", [](V s, V) { return mean(sum(square(s), {1})); }},
      {"mean of inner sums", [](V s, V) { return mean(sum(stack({s, s * s}, 1), {2})); }},
      {"sum", [](V s, V) { return -sum(square(s)); }},
      {"sum of row means", [](V s, V) { return sum(mean(square(s), {1})); }},
      {"mean of column sums", [](V s, V) { return mean(sum(square(s), {0})); }},
      {"transposed", [](V s, V) { return sum(mean(swap_axes(square(s), 0, 1), {1})); }},
      {"stacked in front", [](V s, V) { return sum(square(mean(stack({s, s * s}), {0}))); }},
      {"size", [](V s, V) { return sum(square(s)) / s.dim(0); }},
      {"size after a factor", [](V s, V) { return sum(square(s)) / 5 / s.dim(0); }}};
  for (const auto& [name, loss] : losses) {
    SCOPED_TRACE(name);
    expect_one_large_batch(loss, {0, 4, 8, 12}, true);
  }
}

::testing::AssertionResult merge_refused(const Loss& loss, std::int64_t batch, const char* cause) {
  return refused([&] { Training(GradientMerge(momentum(), 3), loss, batch); },
                 {"one large batch", cause, "gradient_merge_test.cpp"});
}

TEST(GradientMerge, RefusesAFactorThatMayBeTheFixedBatchSize) {
  using V = const Variable&;
  const std::vector<Loss> losses = {
      [](V s, V) { return sum(square(s)) / (2 * s.dim(0)); },
      [](V s, V) { return sum(square(s)) * (0.3 / static_cast<double>(s.dim(0).value())); },
      [](V s, V) { return sum(square(s) / s.dim(0)); },
      [](V s, V) { return mean(square(s)) + penalty() / (2 * s.dim(0)); },
      [](V s, V) { return mean(square(s)) * s.dim(0); }};
  for (const Loss& loss : losses) {
    for (const int batch : {1, 4}) EXPECT_TRUE(merge_refused(loss, batch, "fixed batch size"));
  }
  const Loss dot_product = [](V s, V y) { return matmul(masked(s, y), full({4}, 0.25)); };
  EXPECT_TRUE(merge_refused(dot_product, 4, "fixed batch size"));
}

TEST(GradientMerge, RefusesALossThatDoesNotFollowFromItsParts) {
  using V = const Variable&;
  const std::vector<std::pair<Loss, const char*>> losses = {
      {[](V s, V) { return sqrt(mean(square(s))); }, "sqrt("},
      {[](V s, V) { return sum(s) / sum(exp(s)); }, "mixes the samples"},
      {[](V s, V) { return mean(square(s - mean(s, {0}))); }, "mixes the samples"},
      {[](V s, V) { return mean(s * F::softmax(s, 0)); }, "softmax("},
      {[](V s, V) { return sum(slice(s, 0, 1, {})); }, "slice("},
      {[](V s, V) { return mean(s * flip(s, {0})); }, "slice("},
      {[](V s, V) { return mean(amax(s, {0})); }, "max("},
      {[](V s, V y) { return sum(masked(s, y)) / (valid(y) + 1); }, "mixes the samples"},
      {[](V s, V) { return sum(square(s)) + penalty(); }, "weight_decay"},
      {[](V s, V y) { return F::cross_entropy(s, y) + sum(square(s)); }, "both terms means"},
      {[](V s, V) { return sum(square(s)) / data("count", {}); }, "counts its samples"}};
  for (const auto& [loss, cause] : losses) {
    for (const std::int64_t batch : {-1, 4}) EXPECT_TRUE(merge_refused(loss, batch, cause));
  }
  const Loss pairs = [](V s, V) { return sum(square(matmul(s, s, false, true))); };
  for (const int batch : {-1, 4}) EXPECT_TRUE(merge_refused(pairs, batch, "matmul("));

  const GradientMerge single(momentum(), 1);
  Training(single, pairs).run({0, 4});
  EXPECT_TRUE(refused([&] { single.set_k_steps(2); }, {"one large batch"}));
}

TEST(GradientMerge, PositionsMayFindEachSamplesOwnEntries) {
  using V = const Variable&;
  const auto label = [](V y) { return maximum(y, 0); };
  const std::vector<Loss> losses = {
      [](V s, V) { return mean(s * gather(s, arange(s.dim(0)))); },
      [=](V s, V y) { return mean(gather(reshape(s, {-1}), arange(s.dim(0)) * 3 + label(y))); },
      [=](V s, V y) {
        const Variable columns = reshape(swap_axes(s, 0, 1), {-1});
        return mean(gather(columns, label(y) * s.dim(0) + arange(s.dim(0))));
      },
      [](V s, V) { return mean(gather(reshape(s, {-1}), (arange(s.dim(0)) + 1) * 3 - 1)); },
      // At a batch of 3, these vectors over the classes have the size of the batch.
      [](V s, V) { return mean(square(s) * arange(3, float32)); },
      [](V s, V y) { return F::cross_entropy(s, y, constant(Tensor({3}, Floats{2, 1, 5}))); },
      [=](V s, V y) { return mean(s * cast(F::one_hot(label(y), 3), float32)); }};
  for (const Loss& loss : losses) {
    expect_one_large_batch(loss);
    expect_one_large_batch(loss, {0, 3, 6, 9, 12}, true);
  }
}

TEST(GradientMerge, FedIndicesMayPickRowsOfTheirOwnBatch) {
  const Loss picked = [](const Variable& s, const Variable& y) {
    return mean(square(gather(s, y)));
  };
  const Training whole(momentum(), picked);
  const Training parts(GradientMerge(momentum(), 2), picked);
  const auto run = [](const Training& training, Feed feed, const Ints& indices) {
    feed["y"] = Tensor({std::ssize(indices)}, indices);
    training.executor.run(training.compiled, feed);
  };
  run(whole, rows(0, 12), {1, 3, 4, 6, 11});
  run(parts, rows(0, 4), {1, 3});
  run(parts, rows(4, 12), {0, 2, 7});
  parts.expect_same_weights(whole);
}

TEST(GradientMerge, RefusesOtherUsesOfAPositionInTheBatch) {
  using V = const Variable&;
  const auto place = [](V s) { return arange(s.dim(0)); };
  const std::vector<std::pair<Loss, const char*>> losses = {
      {[=](V s, V) { return mean(s * gather(s, s.dim(0) - (place(s) + 1))); }, "gather("},
      {[=](V s, V) { return mean(s * gather(s, maximum(place(s) - 1, 0))); }, "gather("},
      {[](V s, V y) { return mean(s * gather(s, y)); }, "gather("},
      {[](V s, V) { return mean(gather(s, constant(Tensor({1}, Ints{0})))); }, "gather("},
      {[=](V s, V y) { return mean(masked(s, y) * cast(place(s), float32)); }, "position"},
      {[=](V s, V y) { return mean(where(place(s) < 2, masked(s, y), 0)); }, "position"}};
  for (const auto& [loss, cause] : losses) {
    for (const std::int64_t batch : {-1, 4}) EXPECT_TRUE(merge_refused(loss, batch, cause));
  }
  const Loss weights = [](V s, V y) {
    return mean(masked(s, y) * constant(Tensor({4}, Floats{3, 1, 2, 1})));
  };
  EXPECT_TRUE(merge_refused(weights, 4, "position"));
}

TEST(GradientMerge, RefusesToCutOrPoolTheBatch) {
  using V = const Variable&;
  const Loss pool = [](V s, V) { return mean(nn::MaxPool2D(2)(unsqueeze(s, {0, 1}))); };
  for (const int batch : {-1, 4}) EXPECT_TRUE(merge_refused(pool, batch, "pool"));
  const Loss regrouped = [](V s, V) { return mean(amax(reshape(s, {3, -1}), {1})); };
  for (const int batch : {-1, 4}) EXPECT_TRUE(merge_refused(regrouped, batch, "reshape("));
  const Loss first = [](V s, V y) { return select(masked(s, y), 0, 0); };
  EXPECT_TRUE(merge_refused(first, 2, "slice("));
  const Loss halves = [](V s, V) { return mean(square(split(s, Shape{1, 1}).front())); };
  EXPECT_TRUE(merge_refused(halves, 2, "split("));
}

TEST(GradientMerge, AMeanDeclaresWhatItsDenominatorCounts) {
  using V = const Variable&;
  // The scores have as many columns as each batch has samples.
  const std::vector<Loss> losses = {[](V s, V) { return mean(sum(square(s), {0})); },
                                    [](V s, V) { return sum(mean(square(s), {1})); },
                                    [](V s, V) { return sum(mean(square(s), {0})); }};
  for (const Loss& loss : losses) expect_one_large_batch(loss, {0, 3, 6, 9, 12}, true);
  const Loss by_hand = [](V s, V) { return sum(sum(square(s), {1}) / 3); };
  expect_one_large_batch(by_hand, {0, 4, 8, 12}, true);
  EXPECT_TRUE(merge_refused(by_hand, 3, "fixed batch size"));
  const Loss twice = [](V s, V y) { return mean(masked(s, y) / valid(y)); };
  for (const int batch : {-1, 4}) EXPECT_TRUE(merge_refused(twice, batch, "div("));
}

TEST(GradientMerge, ABatchOfOneHasPositionsToo) {
  using V = const Variable&;
  const std::vector<Loss> losses = {
      plain_cross_entropy, [](V s, V) { return mean(sum(square(s))); },
      [](V s, V) { return mean(amax(stack({s, s * s}), {0})); },
      [](V s, V y) { return mean(gather(flatten(s), arange(s.dim(0)) * 3 + maximum(y, 0))); }};
  for (const Loss& loss : losses) expect_one_large_batch(loss, iota(13), true);
  const Loss weighted = [](V s, V y) {
    return mean(masked(s, y) * (arange(s.dim(0), float32) + 1));
  };
  EXPECT_TRUE(merge_refused(weighted, 1, "position"));
  const Loss first = [](V s, V y) { return select(masked(s, y), 0, 0); };
  EXPECT_TRUE(merge_refused(first, 1, "`mean` or its `sum`"));
}

TEST(GradientMerge, ATableOfTheBatchsSizeMustBeTheSameForEachSample) {
  using V = const Variable&;
  const auto row = [] { return constant(Tensor({1, 3}, Floats{1, 2, 5})); };
  const std::vector<Loss> losses = {
      [=](V s, V) { return mean(square(s) * broadcast_to(row(), s.shape())); },
      [=](V s, V) { return mean(flatten(square(s)) * flatten(broadcast_to(row(), s.shape()))); },
      [](V s, V) {
        return mean(square(concat({s, s * s})) * concat({ones(s.shape()), full_like(s, 2)}));
      }};
  for (const Loss& loss : losses) expect_one_large_batch(loss, {0, 4, 8, 12}, true);

  const auto table = [] { return constant(random_tensor({4, 3}, 2)); };
  const std::vector<Loss> by_position = {
      [=](V s, V) { return mean(square(s) * table()); },
      [=](V s, V) { return mean(flatten(square(s)) * flatten(exp(table()))); },
      [](V s, V) { return mean(square(s) * tril(ones(s.shape()))); },
      [](V s, V) { return mean(square(s - nn::Linear(4, 3).weight())); },
      [=](V s, V) { return sum(matmul(table(), s, true)); }};
  for (const Loss& loss : by_position) EXPECT_TRUE(merge_refused(loss, 4, "position"));
}

TEST(GradientMerge, FollowsTheSamplesThroughAFlatten) {
  using V = const Variable&;
  const auto by_column = [](V s) { return flatten(swap_axes(s, 0, 1)); };
  const std::vector<Loss> losses = {
      [](V s, V) { return mean(square(slice(flatten(s), 0, 1, {}, 3))); },
      [=](V s, V) { return mean(square(slice(by_column(s), 0, s.dim(0), {}))); },
      [=](V s, V) { return mean(amax(reshape(by_column(s), {3, -1}), {0})); }};
  for (const Loss& loss : losses) expect_one_large_batch(loss, {0, 4, 8, 12}, true);

  const std::vector<std::pair<Loss, const char*>> mixing = {
      {[](V s, V) { return mean(slice(flatten(s), 0, 0, s.dim(0))); }, "slice("},
      {[](V s, V) { return mean(amax(reshape(flatten(s), {3, -1}), {0})); }, "reshape("},
      {[=](V s, V) { return mean(amax(reshape(by_column(s), {-1, 3}), {1})); }, "reshape("},
      {[=](V s, V) { return mean(flatten(s) * by_column(s)); }, "mul("},
      {[](V s, V) { return mean(gather(flatten(s), arange(s.dim(0)))); }, "gather("},
      {[](V s, V) { return mean(square(unsqueeze(s, {0}) - unsqueeze(s, {1}))); }, "sub("}};
  for (const auto& [loss, cause] : mixing) {
    for (const int batch : {-1, 4}) EXPECT_TRUE(merge_refused(loss, batch, cause)) << batch;
  }
}

TEST(GradientMerge, FollowsTheSamplesThroughASequenceLayer) {
  // At a batch of 4, the steps, the units and the samples are equally many.
  const nn::LSTM lstm(3, 4);
  lstm.freeze();
  const Loss loss = [&](const Variable& s, const Variable& y) {
    const Variable steps = stack({s, s * s, -s, tanh(s)}, 1);
    const Variable last = select(lstm.call({steps}).front(), 1, -1);
    return F::cross_entropy(last, y);
  };
  expect_one_large_batch(loss, {0, 4, 8, 12}, true);
}

TEST(GradientMerge, TheBatchSizeCancelsBetweenAMeanAndTheMeanOfItsMask) {
  using V = const Variable&;
  const auto share = [](V y) { return mean(cast(y >= 0, float32)); };
  const std::vector<Loss> losses = {[=](V s, V y) { return mean(masked(s, y)) / share(y); },
                                    [=](V s, V y) { return mean(masked(s, y) / share(y)); }};
  for (const Loss& loss : losses) {
    expect_one_large_batch(loss);
    expect_one_large_batch(loss, {0, 4, 8, 12}, true);
  }
  const Loss uncancelled = [=](V s, V y) { return sum(masked(s, y)) / share(y); };
  EXPECT_TRUE(merge_refused(uncancelled, -1, "div("));
}

TEST(GradientMerge, ABatchWhoseCountIsBelowItsMinimumStillCounts) {
  using V = const Variable&;
  // As in a detector, the samples without a label have a loss too.
  for (const double weight : {1.0, 0.2, 0.0}) {
    const Loss loss = [=](V s, V y) { return sum(square(s)) / clip(weight * valid(y), 1, {}); };
    for (const Ints& cuts : {kCuts, Ints{0, 1, 2, 12}, Ints{0, 7, 9, 12}})
      expect_one_large_batch(loss, cuts);
  }
  expect_one_large_batch([](V s, V y) { return sum(square(s)) / maximum(valid(y), 5); });

  const Loss penalised = [](V s, V y) { return sum(square(s)) / maximum(valid(y), 1) + penalty(); };
  expect_one_large_batch(penalised, {0, 6, 12});
  const Training parts(GradientMerge(momentum(), 2), penalised);
  EXPECT_TRUE(refused([&] { parts.run({3, 4}); }, {"one large batch", "below its minimum"}));
}

TEST(GradientMerge, DifferentCountsMustStayInProportion) {
  const Loss loss = [](const Variable& s, const Variable& y) {
    return F::cross_entropy(s, y) + mean(square(s));
  };
  // Each half has four valid labels.
  expect_one_large_batch(loss, {0, 6, 12});

  const GradientMerge merge(momentum(), 2);
  const Training parts(merge, loss);
  parts.run({0, 4});
  EXPECT_TRUE(refused([&] { parts.run({4, 12}); }, {"one large batch", "different counts"}));
  EXPECT_EQ(merge.pending(), 1);
}

Optimizer clipped_adam() {
  return optimizer::Adam(0.1, {.epsilon = 0.1, .grad_clip = nn::ClipGradByGlobalNorm(0.1)});
}

TEST(GradientMerge, ClipsTheMergedGradientUnderEverySwitch) {
  const Training whole(clipped_adam(), plain_cross_entropy);
  whole.run({0, 12});
  whole.run({0, 12});
  for (const auto& [name, member] : BuildStrategy::switches()) {
    for (BuildStrategy strategy : {BuildStrategy(), BuildStrategy::none()}) {
      SCOPED_TRACE(name);
      strategy.*member = !(strategy.*member);
      strategy.debug_checks = true;
      const Training parts(GradientMerge(clipped_adam(), 4), plain_cross_entropy, -1, strategy);
      parts.run(kCuts);
      parts.run(kCuts);
      parts.expect_same_weights(whole);
    }
  }
}

TEST(GradientMerge, AppliesAPartialGroup) {
  const Training whole(clipped_adam(), plain_cross_entropy);
  const GradientMerge merge(clipped_adam(), 5);
  const Training parts(merge, plain_cross_entropy);
  parts.run(kCuts);
  EXPECT_EQ(merge.pending(), 4);
  EXPECT_TRUE(same_bits(parts.layer.weight().value(), whole.layer.weight().value()));
  parts.executor.run(merge.flush_program());
  parts.executor.run(merge.flush_program());
  EXPECT_EQ(merge.pending(), 0);
  whole.run({0, 12});
  parts.expect_same_weights(whole);

  parts.run({0, 3});
  merge.set_k_steps(1);
  parts.run({3, 12});
  whole.run({0, 12});
  parts.expect_same_weights(whole);
}

TEST(GradientMerge, ResumesInTheMiddleOfAGroup) {
  const GradientMerge merge(momentum(), 4);
  const Training parts(merge, plain_cross_entropy);
  parts.run({0, 3, 4});
  const StateDict weights = parts.layer.state_dict();
  const StateDict state = merge.state_dict();
  parts.run({4, 6, 12});
  const Tensor expected = parts.layer.weight().value();
  parts.layer.set_state_dict(weights);
  merge.set_state_dict(state);
  parts.run({4, 6, 12});
  EXPECT_TRUE(same_bits(parts.layer.weight().value(), expected));
}

/// Skips an update whose gradients are not finite, as loss scaling does.
struct SkipOverflow : optimizer::Wrapper {
  Variable objective(const Variable& loss) override { return loss; }
  void apply(const optimizer::Update& update,
             FunctionRef<void(const optimizer::Update&)> inner) override {
    optimizer::Update checked = update;
    checked.condition = all(abs(update.gradients.front().gradient) < 1e30);
    if (update.condition.defined())
      checked.condition = logical_and(checked.condition, update.condition);
    inner(checked);
  }
};

TEST(GradientMerge, AnOverflowSkipsTheGroupAndClearsIt) {
  const Training whole(clipped_adam(), plain_cross_entropy);
  whole.run({0, 12});
  const auto skip = std::make_shared<SkipOverflow>();
  const auto check = [&](const Optimizer& wrapped) {
    const Training parts(wrapped, plain_cross_entropy);
    Feed bad = rows(0, 3);
    bad["x"].span<float>()[0] = std::numeric_limits<float>::infinity();
    parts.run({3, 12});
    parts.executor.run(parts.compiled, bad);
    parts.run({0, 3, 12});
    parts.expect_same_weights(whole);
  };
  check(GradientMerge(optimizer::Wrapper::around(clipped_adam(), skip), 2));
  check(optimizer::Wrapper::around(GradientMerge(clipped_adam(), 2), skip));
}

TEST(GradientMerge, RefusesMisuse) {
  EXPECT_TRUE(refused([] { GradientMerge(momentum(), 0); }, {"at least one batch"}));
  const GradientMerge merge(momentum(), 2);
  EXPECT_TRUE(refused([&] { GradientMerge(merge, 2); }, {"already"}));
  EXPECT_TRUE(refused([&] { merge.flush_program(); }, {"before minimize"}));
  const ProgramGuard guard{Program(), Program()};
  const Variable loss = sum(seeded_linear()(data("x", {-1, 4})));
  EXPECT_TRUE(refused([&] { merge.apply_gradients(append_backward(loss)); }, {"see the loss"}));
  merge.minimize(loss);
  EXPECT_TRUE(refused([&] { merge.minimize(loss); }, {"already updates"}));
}

}  // namespace
}  // namespace oarlock::checks

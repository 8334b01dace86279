#include <cmath>

#include "data/batching.h"
#include "oarlock/lazy.h"
#include "oarlock/models.h"
#include "train/fixtures.h"

namespace oarlock::fixtures {
namespace {

using callbacks::Event;
using checks::close;
using checks::refused;

class ModelTest : public Training {};

TEST_F(ModelTest, FitMakesTheStepsOfAHandWrittenLoop) {
  const auto schedule = [] { return optimizer::lr::ExponentialDecay(0.1, 0.9); };
  const Model model = classifier(plain_network(), optimizer::Momentum(schedule()));
  const FitResult result =
      model.fit(train, {}, {.batch_size = 8, .epochs = 2, .verbose = 0, .shuffle = false});
  EXPECT_EQ(result.updates, 6);

  seed(1);
  const nn::AnyLayer network = plain_network();
  const auto momentum = optimizer::Momentum(schedule());
  const Program main;
  const ProgramGuard guard(main, Program());
  const Variable logits = network(data("x", {-1, 4}));
  momentum.minimize(nn::functional::cross_entropy(logits, data("y", {-1}, int64)));
  for (int epoch = 0; epoch < 2; ++epoch) {
    for (const Ints& indices : io::epoch_batches(22, {8})) {
      const io::Fields batch = train.batch(indices);
      Executor().run(main, {{"x", batch[0]}, {"y", batch[1]}});
      momentum.schedule()->step();
    }
  }
  for (const auto& [name, value] : network->state_dict()) {
    EXPECT_TRUE(close(model.network()->state_dict().at(name), value, 1e-6)) << name;
  }
  EXPECT_FALSE(model.train_report().kernels.empty());
}

TEST_F(ModelTest, FreezingReachesTheNextUpdate) {
  const Model model = classifier(plain_network(), optimizer::Momentum(0.1));
  model.save(folder + "/start");
  model.load(folder + "/start");
  const Parameter weight = model.parameters().front();
  for (const bool trainable : {false, true, false}) {
    weight.attr().trainable = trainable;
    const auto before = weight.value().to_vector<float>();
    model.fit(train, {}, {.batch_size = 8, .verbose = 0, .accumulate_grad_batches = 2});
    EXPECT_EQ(weight.value().to_vector<float>() != before, trainable);
  }
}

TEST_F(ModelTest, EvaluateGivesTheMeanOfAllLabelsAtAnyBatchSize) {
  const Tensor x = checks::random_tensor({7, 4}, 3);
  const Ints labels = {0, -100, -100, -100, 2, 1, -100};
  const io::TensorDataset set({x, Tensor({7}, labels)});
  const Model model = classifier(plain_network(), optimizer::SGD());
  const Tensor logits = model.predict_batch({x}).front();
  double sum = 0;
  for (const int row : {0, 4, 5}) {
    double total = 0;
    for (int c = 0; c < 3; ++c) total += std::exp(logits.at(3 * row + c));
    sum += std::log(total) - logits.at(3 * row + labels[row]);
  }
  for (const int size : {1, 2, 7}) {
    EXPECT_NEAR(model.evaluate(set, {.batch_size = size, .verbose = 0}).at("loss"), sum / 3, 1e-6);
  }
  model.prepare({.loss = nn::CrossEntropyLoss({.reduction = nn::Reduction::sum})});
  EXPECT_NEAR(model.evaluate(set, {.batch_size = 3, .verbose = 0}).at("loss"), sum / 7, 1e-6);
}

TEST_F(ModelTest, OtherProgramsLeaveTrainingAlone) {
  const auto trained = [&](bool meddle) {
    seed(1);
    const Model model = classifier(noisy_network(), optimizer::Adam(0.01));
    const auto use = [&] {
      model.predict(test, {.batch_size = 4, .verbose = 0});
      model.evaluate(test, {.batch_size = 4, .verbose = 0});
    };
    if (meddle) {
      model.summary();
      use();
      nn::Linear(2, 2);
    }
    const Listener listener([&](Event event, const callbacks::Run&) {
      if (meddle && event == Event::train_batch_end) use();
    });
    const FitResult result =
        model.fit(train, {}, {.batch_size = 8, .verbose = 0, .callbacks = {listener}});
    EXPECT_TRUE(model.network()->training());
    return std::pair(model.network()->state_dict(), result.train);
  };
  const auto plain = trained(false);
  const auto meddled = trained(true);
  EXPECT_TRUE(same_state(meddled.first, plain.first));
  EXPECT_EQ(meddled.second, plain.second);
}

TEST_F(ModelTest, NetworksTrainAlikeHoweverTheyWereMade) {
  const auto trained = [&](const std::function<nn::AnyLayer()>& make) {
    const ScopeGuard scope{Scope()};
    seed(1);
    const Model model = classifier(make(), optimizer::Adam(0.01));
    model.evaluate(test, {.verbose = 0});
    model.fit(train, {}, {.batch_size = 8, .verbose = 0});
    return model.network()->state_dict();
  };
  const StateDict eager = trained(noisy_network);
  const Program startup;
  EXPECT_TRUE(same_state(eager, trained([&] {
                           const ProgramGuard guard(Program(), startup);
                           return noisy_network();
                         })));
  EXPECT_TRUE(same_state(eager, trained([] {
                           const LazyGuard guard;
                           return noisy_network();
                         })));
  enable_static();
  const StateDict in_static_mode = trained(noisy_network);
  enable_static(false);
  EXPECT_TRUE(same_state(eager, in_static_mode));
}

TEST_F(ModelTest, OnlyEmptySlotsThatAProgramReadsAreInitialised) {
  const Program startup;
  const ScopeGuard scope{Scope()};
  const ProgramGuard guard(Program(), startup);
  const nn::AnyLayer network = plain_network();
  const nn::Linear bystander(2, 2);
  const Parameter bias = network->parameters().back();
  bias.set_value(Tensor::full({3}, 7));
  const Model model = classifier(network, optimizer::Adam(0.01));
  model.predict(test, {.verbose = 0});
  EXPECT_EQ(bias.value().at(0), 7);

  model.fit(train, {}, {.batch_size = 8, .verbose = 0});
  const StateDict before = network->state_dict();
  model.prepare({.optimizer = optimizer::Momentum(0.0), .loss = nn::CrossEntropyLoss()});
  model.fit(train, {}, {.batch_size = 8, .verbose = 0});
  EXPECT_TRUE(same_state(network->state_dict(), before));
  EXPECT_FALSE(bystander.parameters().front().is_initialized());
}

TEST_F(ModelTest, AccumulatedBatchesActAsOne) {
  const auto trained = [&](std::int64_t size, std::int64_t group) {
    seed(1);
    const Model model =
        classifier(plain_network(), optimizer::SGD(optimizer::lr::ExponentialDecay(0.5, 0.5)));
    model.fit(train, {},
              {.batch_size = size, .epochs = 2, .verbose = 0, .accumulate_grad_batches = group});
    EXPECT_EQ(model.optimizer().schedule()->last_epoch(), 4);
    return model.parameters().front().value();
  };
  EXPECT_TRUE(close(trained(4, 4), trained(16, 1), 1e-6));
}

struct TwoHeads : nn::Layer {
  nn::Linear left = add_sublayer("left", nn::Linear(4, 1));
  nn::Linear right = add_sublayer("right", nn::Linear(4, 3));
  Variables forward_all(const Variables& in) const override { return {left(in[0]), right(in[1])}; }
};

TEST_F(ModelTest, SeveralInputsOutputsAndLosses) {
  const io::Fields batch = train.batch({0, 1, 2, 3, 4});
  const io::TensorDataset set({batch[0], batch[0], Tensor::full({5}, 2), batch[1]});
  const Model model(TwoHeads(), {{"a", {-1, 4}}, {"b", {-1, 4}}},
                    {{"", {-1, 1}}, {"", {-1}, int64}});
  model.prepare(
      {.optimizer = optimizer::SGD(0.1), .loss = {nn::MSELoss(), nn::CrossEntropyLoss()}});
  const BatchResult first =
      model.eval_batch({batch[0], batch[0]}, {Tensor::full({5}, 2), batch[1]});
  ASSERT_EQ(first.losses.size(), 2U);
  EXPECT_NEAR(model.evaluate(set, {.batch_size = 2, .verbose = 0}).at("loss"),
              first.losses[0] + first.losses[1], 1e-5);

  model.fit(set, {}, {.batch_size = 5, .epochs = 3, .verbose = 0});
  const BatchResult later =
      model.eval_batch({batch[0], batch[0]}, {Tensor::full({5}, 2), batch[1]});
  EXPECT_LT(later.losses[0], first.losses[0]);
  EXPECT_LT(later.losses[1], first.losses[1]);
  EXPECT_EQ(model.predict(set, {.batch_size = 2, .verbose = 0})[1].size(), 3U);
  EXPECT_TRUE(
      close(model.predict(set, {.batch_size = 2, .stack_outputs = true, .verbose = 0})[1][0],
            model.predict_batch({batch[0], batch[0]})[1], 1e-6));
}

TEST_F(ModelTest, SpecsFollowTheBatches) {
  const Model model(nn::Linear(4, 3));
  model.prepare({.optimizer = optimizer::SGD(0.1), .loss = nn::CrossEntropyLoss()});
  EXPECT_EQ(model.fit(train, test, {.batch_size = 8, .verbose = 0, .num_iters = 7}).updates, 7);
  for (const Ints& shape : {Ints{2, 5, 4}, Ints{1, 6, 4}}) {
    EXPECT_EQ(model.predict_batch({Tensor(shape)})[0].shape(), (Ints{shape[0], shape[1], 3}));
  }
}

TEST_F(ModelTest, SummaryCountsWithoutStorage) {
  const LazyGuard guard;
  const Model small = classifier(plain_network(), optimizer::Adam());
  const Summary summary = small.summary({{"x", {5, 4}}});
  ASSERT_EQ(summary.layers.size(), 3U);
  EXPECT_EQ(summary.layers[0].output_shapes, (std::vector<Ints>{{5, 8}}));
  EXPECT_EQ(summary.total_params, 40 + 27);
  EXPECT_EQ(summary.flops, 2 * 5 * (32 + 24));
  EXPECT_NE(to_string(summary).find("2 (Linear)  [5, 3]"), std::string::npos) << to_string(summary);

  // Its weights alone would take 192 GiB.
  const Model huge(models::gpt({.context = 8, .width = 65536, .heads = 512, .blocks = 1}),
                   {{"ids", {-1, 8}, int64}}, {{"next", {-1, 8}, int64}});
  huge.prepare({.optimizer = optimizer::Adam(), .loss = nn::CrossEntropyLoss()});
  const Summary large = huge.summary();
  EXPECT_GT(large.total_params, 12LL << 32);
  EXPECT_GE(large.train.value_or(CompileReport()).state_bytes, 12 * large.total_params);
  for (const Parameter& weight : huge.parameters()) {
    EXPECT_FALSE(weight.is_initialized());
    for (const auto& entry : huge.optimizer().state_of(weight))
      EXPECT_FALSE(entry.second.is_initialized());
  }
}

TEST_F(ModelTest, MistakesAreNamed) {
  const Model model(plain_network(), {{"x", {-1, 4}}}, {{"y", {-1}, int64}});
  EXPECT_TRUE(refused([&] { model.fit(train); }, {"no optimizer", "prepare"}));
  EXPECT_TRUE(refused([&] { model.evaluate(test, {.verbose = 0}); }, {"a loss or a metric"}));
  model.prepare({.optimizer = optimizer::SGD(), .loss = nn::CrossEntropyLoss()});
  EXPECT_TRUE(refused([&] { model.fit(train, {}, {.resume = true}); }, {"checkpoint_dir"}));
  EXPECT_TRUE(
      refused([&] { model.fit(train, {}, {.batch_size = 99, .drop_last = true}); }, {"no batch"}));
  EXPECT_TRUE(refused([&] { model.train_batch({Tensor({2, 4})}); }, {"takes 1 label", "has 0"}));
  EXPECT_TRUE(refused([&] { model.train_batch({Tensor({1, 4})}, {Tensor::full({1}, 0.5)}); },
                      {"label 'y'"}));

  const Model careless(nn::Lambda("Head", [](const Variable& x) { return nn::Linear(4, 3)(x); }));
  EXPECT_TRUE(refused([&] { careless.predict(test, {.verbose = 0}); }, {"belongs to no layer"}));
}

TEST_F(ModelTest, AccuracyRanksLabelsAmongScores) {
  const Model model(nn::Lambda("Same", [](const Variable& x) { return x * 1; }));
  model.prepare({.metrics = {metric::Accuracy({1, 2})}});
  const float nan = std::nanf("");
  const Tensor scores({5, 3}, checks::Floats{1, 2, 3, 1, 2, 3, 5, 5, 5, nan, nan, nan, 9, 0, 0});
  EXPECT_EQ(model.eval_batch({scores}, {Tensor({5, 1}, Ints{2, 1, 2, 0, -100})}).metrics,
            (Logs{{"acc_top1", 0.25}, {"acc_top2", 0.5}}));
  const Tensor two({2, 3}, checks::Floats{1, 2, 3, 3, 1, 2});
  EXPECT_EQ(model.eval_batch({two}, {Tensor({2, 3}, checks::Floats{0, 0, 1, 0, 1, 0})}).metrics,
            (Logs{{"acc_top1", 0.5}, {"acc_top2", 0.5}}));
}

TEST_F(ModelTest, BinaryMetricsCountByHand) {
  const Model model(nn::Lambda("Same", [](const Variable& x) { return x * 1; }));
  model.prepare({.metrics = {metric::Precision(), metric::Recall(), metric::Auc()}});
  const io::TensorDataset set({Tensor({6, 1}, checks::Floats{0.9, 0.8, 0.5, 0.5, 0.2, 1}),
                               Tensor({6}, Ints{1, 0, 1, 0, 1, 1})});
  // Of 8 pairs, the positive sample wins 4 and ties 1.
  EXPECT_EQ(model.evaluate(set, {.batch_size = 4, .verbose = 0}),
            (Logs{{"precision", 2.0 / 3}, {"recall", 0.5}, {"auc", 4.5 / 8}}));
  EXPECT_TRUE(refused([&] { model.eval_batch({Tensor::full({1, 1}, 3)}, {Tensor({1}, int64)}); },
                      {"sigmoid"}));
}

}  // namespace
}  // namespace oarlock::fixtures

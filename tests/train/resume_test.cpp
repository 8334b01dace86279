#include <cmath>
#include <limits>

#include "oarlock/lazy.h"
#include "train/fixtures.h"

namespace oarlock::fixtures {
namespace {

using callbacks::Event;
using checks::refused;

class Resume : public Training {
 protected:
  struct Outcome {
    StateDict weights;
    FitResult result;
    std::string log;
  };

  /// A run with all kinds of state. `listener` hears its events.
  Outcome fit(const std::string& name, std::uint64_t seed_value, bool scheduled,
              const Listener::Function& listener) {
    seed(seed_value);
    const Model model = classifier(
        noisy_network(), scheduled ? optimizer::Adam(optimizer::lr::ExponentialDecay(0.3, 0.9))
                                   : optimizer::Adam(0.3));
    const std::string log = folder + "/" + name + ".jsonl";
    Callbacks list = {
        callbacks::JsonLog(log),
        callbacks::EarlyStopping({.patience = 2, .min_delta = 9, .restore_best_weights = true}),
        Listener(listener)};
    if (!scheduled)
      list.emplace_back(callbacks::ReduceLROnPlateau({.patience = 1, .min_delta = 9}));
    const FitResult result = model.fit(train, test,
                                       {.batch_size = 5,
                                        .epochs = 9,
                                        .verbose = 0,
                                        .callbacks = list,
                                        .accumulate_grad_batches = 2,
                                        .checkpoint_dir = folder + "/" + name,
                                        .checkpoint_every = 2,
                                        .resume = true});
    return {model.network()->state_dict(), result, contents(log)};
  }

  void expect_same(const Outcome& actual, const Outcome& expected, const std::string& name) {
    EXPECT_TRUE(same_state(actual.weights, expected.weights));
    EXPECT_EQ(actual.log, expected.log);
    EXPECT_EQ(actual.result.train, expected.result.train);
    EXPECT_EQ(actual.result.eval, expected.result.eval);
    EXPECT_TRUE(same_state(load(folder + "/" + name + "/last.safetensors"),
                           load(folder + "/whole/last.safetensors")));
  }

  static void ignore(Event, const callbacks::Run&) {}
};

TEST_F(Resume, ARunThatIsStoppedAgainAndAgainHasTheBitsOfAnUnbrokenOne) {
  const Outcome whole = fit("whole", 1, false, ignore);
  ASSERT_EQ(whole.result.updates, 9);
  const auto stop = [](Event event, const callbacks::Run& run) {
    if (event == Event::train_batch_end || event == Event::epoch_end) run.model->save_and_stop();
  };
  // Only the first run's seed may count.
  Outcome pieces = fit("pieces", 1, false, stop);
  int runs = 1;
  for (; pieces.result.interrupted && runs < 99; ++runs)
    pieces = fit("pieces", 2 + runs, false, stop);
  EXPECT_EQ(runs, 9 + 3 + 1);
  expect_same(pieces, whole, "pieces");
  expect_same(fit("pieces", 7, false, ignore), whole, "pieces");
}

TEST_F(Resume, ACrashLosesOnlyWhatCameAfterTheCheckpoint) {
  const Outcome whole = fit("whole", 1, true, ignore);
  const auto crash = [](Event event, const callbacks::Run& run) {
    if (event == Event::train_batch_end && run.updates == 5) throw Error("crash");
  };
  EXPECT_TRUE(refused([&] { fit("crashed", 1, true, crash); }, {"crash"}));
  expect_same(fit("crashed", 2, true, ignore), whole, "crashed");
}

TEST_F(Resume, MoreIterationsTakeUpAnEpochThatWasCutShort) {
  const auto trained = [&](const std::string& name, std::int64_t iterations) {
    seed(1);
    const Model model = classifier(noisy_network(), optimizer::Adam(0.1));
    model.fit(train, test,
              {.batch_size = 5,
               .verbose = 0,
               .num_iters = iterations,
               .checkpoint_dir = folder + "/" + name,
               .resume = true});
    return model.network()->state_dict();
  };
  trained("pieces", 7);
  EXPECT_TRUE(same_state(trained("pieces", 12), trained("whole", 12)));
  train = fixtures::samples(21);
  EXPECT_TRUE(refused([&] { trained("pieces", 14); }, {"cannot resume", "samples = 22"}));
}

TEST_F(Resume, ADivergedUpdateNeverReplacesTheCheckpoint) {
  // The first rate leaves finite weights whose loss overflows; the second, infinite weights.
  for (const double rate : {1e25, 3e38}) {
    std::filesystem::remove(folder + "/last.safetensors");
    const Model model(nn::Linear(1, 1));
    model.prepare({.optimizer = optimizer::SGD(0.01), .loss = nn::MSELoss()});
    const io::TensorDataset set({Tensor::full({4, 1}, 1), Tensor::full({4, 1}, 100)});
    std::string good;
    const Listener sabotage([&](Event event, const callbacks::Run& run) {
      if (event != Event::train_batch_begin || run.updates != 2) return;
      good = contents(folder + "/last.safetensors");
      model.optimizer().set_lr(rate);
    });
    EXPECT_TRUE(refused(
        [&] {
          model.fit(set, {},
                    {.verbose = 0,
                     .callbacks = {sabotage},
                     .checkpoint_dir = folder,
                     .checkpoint_every = 1});
        },
        {"diverged"}));
    EXPECT_FALSE(good.empty());
    EXPECT_EQ(contents(folder + "/last.safetensors"), good);
    EXPECT_TRUE(refused([&] { model.fit(set, {}, {.verbose = 0}); }, {"the loss is", "step 1"}));
  }
}

TEST_F(Resume, LoadBringsTheOptimizerBeforeOrAfterPrepare) {
  const auto adam = [] { return optimizer::Adam(optimizer::lr::ExponentialDecay(0.1, 0.5)); };
  const io::Fields batch = test.batch({0, 1, 2, 3});
  const auto stepped = [&](const Model& model) {
    model.train_batch({batch[0]}, {batch[1]});
    return model.network()->state_dict();
  };
  const Model first = classifier(noisy_network(), adam());
  first.fit(train, {}, {.batch_size = 8, .save_dir = folder, .verbose = 0});
  EXPECT_TRUE(std::filesystem::exists(folder + "/0.safetensors"));
  const StateDict expected = stepped(first);

  const LazyGuard guard;
  const Model after = classifier(noisy_network(), adam());
  after.load(folder + "/last");
  EXPECT_TRUE(same_state(stepped(after), expected));
  EXPECT_EQ(after.fit(train, {}, {.batch_size = 8, .verbose = 0}).updates, 3);

  const Model before(noisy_network());
  before.load(folder + "/final");
  before.prepare({.optimizer = adam(),
                  .loss = nn::CrossEntropyLoss(),
                  .metrics = {metric::Accuracy()},
                  .place = CPUPlace(1)});
  EXPECT_TRUE(same_state(stepped(before), expected));

  before.load(folder + "/final", {.reset_optimizer = true});
  EXPECT_EQ(before.optimizer().get_lr(), 0.1);
  EXPECT_EQ(before.optimizer().state_of(before.parameters()[0])[0].second.value().at(0), 0);
}

TEST_F(Resume, ARefusedLoadChangesNothing) {
  const io::Fields batch = test.batch({0, 1, 2, 3});
  const Model first = classifier(noisy_network(), optimizer::Adam(0.1));
  first.fit(train, {}, {.batch_size = 8, .verbose = 0});
  first.save(folder + "/good");
  first.train_batch({batch[0]}, {batch[1]});
  first.save(folder + "/later");

  for (const std::string key : {"3.bias", "@random.eval_runs", "@rate.first"}) {
    StateDict damaged = load(folder + "/later.safetensors");
    damaged.erase(key);
    save(damaged, folder + "/damaged.safetensors");
    // Loading before `prepare` defers the optimizer's state, which the refusal must keep too.
    const Model model(noisy_network(), {{"x", {-1, 4}}}, {{"y", {-1}, int64}});
    model.load(folder + "/good");
    model.prepare(
        {.optimizer = optimizer::Adam(0.1), .loss = nn::CrossEntropyLoss(), .place = CPUPlace(1)});
    EXPECT_TRUE(refused([&] { model.load(folder + "/damaged"); }, {key}));
    model.save(folder + "/again");
    EXPECT_EQ(contents(folder + "/again.safetensors"), contents(folder + "/good.safetensors"));
    model.train_batch({batch[0]}, {batch[1]});
    EXPECT_TRUE(same_state(model.network()->state_dict(), first.network()->state_dict())) << key;
  }
}

TEST_F(Resume, OneValueThatIsNotFiniteIsNamedAndNeverSaved) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const Model model(nn::Linear(67, 33));
  model.prepare({.optimizer = optimizer::Adam(0.1), .loss = nn::MSELoss()});
  model.train_batch({Tensor::full({2, 67}, 1)}, {Tensor({2, 33})});
  const Parameter weight = model.parameters()[0];
  const NamedParameters targets = {
      {"'weight'", weight},
      {"'@optimizer.weight.moment2'", model.optimizer().state_of(weight)[1].second}};
  for (const auto& [name, parameter] : targets) {
    const Tensor sound = parameter.value();
    for (const float bad : {std::nanf(""), kInfinity, -kInfinity}) {
      for (const std::int64_t position : {std::int64_t{0}, sound.size() - 1}) {
        const Tensor value = sound.clone();
        value.span<float>()[position] = bad;
        parameter.set_value(value);
        EXPECT_TRUE(refused([&] { model.save(folder + "/model"); }, {"diverged", name}));
      }
    }
    parameter.set_value(sound);
  }
  EXPECT_FALSE(std::filesystem::exists(folder + "/model.safetensors"));
  weight.set_value(Tensor::full({67, 33}, std::numeric_limits<float>::max()));
  model.save(folder + "/model");
}

TEST_F(Resume, AFileInPlaceOfTheFolderIsRefusedBeforeTraining) {
  const Model model = classifier(plain_network(), optimizer::SGD(0.1));
  model.fit(train, {}, {.verbose = 0, .checkpoint_dir = folder});
  const StateDict before = model.network()->state_dict();
  const FitOptions options{.checkpoint_dir = folder + "/last.safetensors", .resume = true};
  EXPECT_TRUE(refused([&] { model.fit(train, {}, options); }, {"name its folder"}));
  EXPECT_TRUE(same_state(model.network()->state_dict(), before));
}

TEST_F(Resume, AFolderThatCannotBeWrittenIsRefusedBeforeTraining) {
  const Model model = classifier(plain_network(), optimizer::SGD(0.1));
  const StateDict before = model.network()->state_dict();
  // Not even root can make a folder there.
  const std::string path = "/proc/run";
  for (const FitOptions& options :
       {FitOptions{.checkpoint_dir = path},
        FitOptions{.callbacks = {callbacks::ModelCheckpoint(1, path)}}}) {
    EXPECT_TRUE(refused([&] { model.fit(train, {}, options); }, {"cannot write", path}));
  }
  EXPECT_TRUE(same_state(model.network()->state_dict(), before));
}

TEST_F(Resume, ALogThatFailsIsToldOfOnceTheModelIsSaved) {
  const Model model = classifier(plain_network(), optimizer::SGD(0.1));
  const FitOptions options{.epochs = 2,
                           .save_dir = folder,
                           .verbose = 0,
                           .callbacks = {callbacks::JsonLog("/dev/full")}};
  EXPECT_TRUE(refused([&] { model.fit(train, {}, options); }, {"/dev/full", "No space left"}));
  EXPECT_TRUE(std::filesystem::exists(folder + "/final.safetensors"));
  EXPECT_EQ(load(folder + "/last.safetensors").at("@run.updates").item(), 44);
}

TEST_F(Resume, AnEvaluationTellsOfALogThatFailsAtOnce) {
  const Model model = classifier(plain_network(), optimizer::SGD(0.1));
  const EvaluateOptions full{.verbose = 0, .callbacks = {callbacks::JsonLog("/dev/full")}};
  EXPECT_TRUE(refused([&] { model.evaluate(test, full); }, {"/dev/full", "No space left"}));
  const EvaluateOptions absent{.verbose = 0, .callbacks = {callbacks::TensorBoard("/proc/logs")}};
  EXPECT_TRUE(refused([&] { model.evaluate(test, absent); }, {"cannot write /proc/logs"}));
}

TEST_F(Resume, LoadNamesOrSkipsWhatDoesNotFit) {
  const Model source = classifier(plain_network(), optimizer::Momentum(0.1));
  source.fit(train, {}, {.batch_size = 8, .save_dir = folder, .verbose = 0});
  const std::string path = folder + "/final";
  const Model wider = classifier(nn::Sequential{nn::Linear(4, 8), nn::Tanh(), nn::Linear(8, 5)},
                                 optimizer::Momentum(0.2));
  EXPECT_TRUE(refused([&] { wider.load(path); }, {"2.weight", "[8, 5]"}));
  EXPECT_EQ(wider.load(path, {.skip_mismatch = true}),
            (std::vector<std::string>{"2.bias", "2.weight"}));
  EXPECT_TRUE(checks::same_bits(wider.parameters()[0].value(), source.parameters()[0].value()));
  EXPECT_EQ(wider.optimizer().get_lr(), 0.2);
  EXPECT_TRUE(refused([&] { classifier(plain_network(), optimizer::Adam()).load(path); },
                      {"reset_optimizer"}));
}

}  // namespace
}  // namespace oarlock::fixtures

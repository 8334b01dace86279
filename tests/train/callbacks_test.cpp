#include "train/fixtures.h"

namespace oarlock::fixtures {
namespace {

using callbacks::Event;
using checks::refused;

class CallbacksTest : public Training {};

/// Gives the next of a list of results at each evaluation of 11 samples.
class Scripted : public metric::Metric {
 public:
  explicit Scripted(std::vector<double> values) : values_(std::move(values)) {}
  std::vector<std::string> names() const override { return {"error"}; }
  void update(const std::vector<Tensor>& computed) override {
    if (computed.front().shape().front() == 11) current_ = values_.at(next_++);
  }
  std::vector<double> accumulate() const override { return {current_}; }
  void reset() override {}

 private:
  std::vector<double> values_;
  std::size_t next_ = 0;
  double current_ = 0;
};

Model scripted_model(const std::vector<double>& errors) {
  const Model model(plain_network());
  model.prepare({.optimizer = optimizer::SGD(1),
                 .loss = nn::CrossEntropyLoss(),
                 .metrics = {Scripted(errors)}});
  return model;
}

TEST_F(CallbacksTest, EventsComeInOrder) {
  std::vector<Event> events;
  const Listener listener([&](Event event, const callbacks::Run&) { events.push_back(event); });
  const Model model = classifier(plain_network(), optimizer::SGD());
  model.fit(train, test, {.batch_size = 22, .verbose = 0, .callbacks = {listener}});
  model.predict(test, {.batch_size = 22, .verbose = 0, .callbacks = {listener}});
  using enum Event;
  EXPECT_EQ(events,
            (std::vector{train_begin, epoch_begin, train_batch_begin, train_batch_end, epoch_end,
                         eval_begin, eval_batch_begin, eval_batch_end, eval_end, train_end,
                         predict_begin, predict_batch_begin, predict_batch_end, predict_end}));
}

TEST_F(CallbacksTest, TheScheduleAdvancesOnce) {
  using callbacks::LRScheduler;
  using enum callbacks::ScheduleUnit;
  const auto count = [&](const Callbacks& list) {
    const auto schedule = optimizer::lr::StepDecay(0.1, 2);
    classifier(plain_network(), optimizer::SGD(schedule))
        .fit(train, test, {.batch_size = 8, .epochs = 2, .verbose = 0, .callbacks = list});
    return schedule.last_epoch();
  };
  EXPECT_EQ(count({}), 6);
  EXPECT_EQ(count({LRScheduler(), LRScheduler()}), 6);
  EXPECT_EQ(count({LRScheduler(epoch)}), 2);
  EXPECT_EQ(count({LRScheduler(never)}), 0);
}

TEST_F(CallbacksTest, EarlyStoppingRestoresTheBestAndFitGoesOnAfterIt) {
  const Model model = scripted_model({5, 3, 4, 3, 9, 8});
  const auto stopping = std::make_shared<callbacks::EarlyStopping>(callbacks::EarlyStoppingOptions{
      .monitor = "error", .patience = 2, .restore_best_weights = true});
  model.fit(
      train, test,
      {.batch_size = 22, .epochs = 9, .save_dir = folder, .verbose = 0, .callbacks = {stopping}});
  EXPECT_EQ(stopping->stopped_epoch(), 3);
  for (const char* name : {"/1", "/best_model", "/final"}) {
    EXPECT_TRUE(checks::same_bits(load(folder + name + ".safetensors").at("0.weight"),
                                  model.parameters()[0].value()));
  }
  const FitOptions again = {.batch_size = 22, .epochs = 2, .verbose = 0, .callbacks = {stopping}};
  EXPECT_EQ(model.fit(train, test, again).updates, 2);
  EXPECT_EQ(stopping->best(), 8);
  EXPECT_TRUE(refused([&] { model.fit(train, {}, again); }, {"eval_data"}));
}

TEST_F(CallbacksTest, APlateauLowersTheRate) {
  const Model model = scripted_model({5, 5, 5, 5, 5, 5, 5});
  std::vector<double> rates;
  const Listener listener([&](Event event, const callbacks::Run& run) {
    if (event == Event::train_batch_end && run.update) rates.push_back(run.update->learning_rate);
  });
  const callbacks::ReduceLROnPlateau plateau(
      {.monitor = "error", .factor = 0.5, .patience = 2, .cooldown = 1, .min_lr = 0.3});
  model.fit(train, test,
            {.batch_size = 22, .epochs = 7, .verbose = 0, .callbacks = {plateau, listener}});
  EXPECT_EQ(rates, (std::vector<double>{1, 1, 1, 0.5, 0.5, 0.5, 0.3}));
}

TEST_F(CallbacksTest, ProgressAndLogAreReadableLines) {
  const Model model(nn::Linear(
      1, 1, {.weight_attr = {.initializer = nn::initializer::Constant(0)}, .bias = false}));
  model.prepare({.optimizer = optimizer::SGD(0.25), .loss = nn::MSELoss()});
  const io::TensorDataset set({Tensor::full({2, 1}, 1), Tensor::full({2, 1}, 2)});
  ::testing::internal::CaptureStderr();
  model.fit(set, set,
            {.log_freq = 2, .verbose = 2, .callbacks = {callbacks::JsonLog(folder + "/log")}});
  const std::string progress = ::testing::internal::GetCapturedStderr();
  EXPECT_TRUE(progress.starts_with("epoch 1/1  2/2  ")) << progress;
  EXPECT_NE(progress.find("left  loss 1.0000\nepoch 1/1  loss 2.5000"), std::string::npos)
      << progress;
  EXPECT_EQ(contents(folder + "/log"), R"({"event": "step", "step": 1, "loss": 4, "lr": 0.25}
{"event": "step", "step": 2, "loss": 1, "lr": 0.25}
{"event": "eval", "epoch": 1, "loss": 0.25}
)");
}

}  // namespace
}  // namespace oarlock::fixtures

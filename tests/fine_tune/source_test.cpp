// A model source that exists only here: one opener, and one line that lists it.

#include "fine_tune/source.h"

#include "oarlock/job.h"
#include "train/fixtures.h"

namespace oarlock::fixtures {
namespace {

using checks::refused;

/// Gives eight features, with a batch norm among its sublayers.
class Encoder : public fine_tune::Source {
 public:
  fine_tune::ModelInfo info(fine_tune::Notes& /*notes*/) const override {
    return {.name = "encoder", .inputs = inputs_, .defaults = {.learning_rate = 0.05}};
  }

  fine_tune::Body body(const fine_tune::DataSpec& /*spec*/,
                       const std::optional<fine_tune::DataShape>& /*data*/,
                       fine_tune::Notes& /*notes*/) override {
    return {.inputs = inputs_,
            .layer = nn::Sequential{nn::Linear(4, 8), nn::BatchNorm(8), nn::Tanh()},
            .value = "features"};
  }

 private:
  std::vector<InputSpec> inputs_ = {{"x", {-1, 4}}};
};

std::unique_ptr<fine_tune::Source> open_encoder(const fine_tune::SourceRequest& request) {
  return request.name == "encoder" ? std::make_unique<Encoder>() : nullptr;
}

class NewSource : public testing::Test {
 protected:
  NewSource() {
    openers_.insert(openers_.begin(), open_encoder);
    const io::TensorDataset rows = samples(96);
    std::string table = "a,b,c,d,kind\n";
    for (std::int64_t i = 0; i < rows.size(); ++i) {
      const io::Fields row = rows.sample(i);
      for (std::int64_t at = 0; at < 4; ++at) table += std::to_string(50 + row[0].at(at)) + ",";
      kinds.emplace_back(1, static_cast<char>('p' + row[1].item()));
      table += kinds.back() + "\n";
    }
    folder.write("t.csv", table);
  }
  ~NewSource() override { std::erase(openers_, open_encoder); }

  io_test::Folder folder;
  std::vector<std::string> kinds;
  const job::ModelOptions model{.name = "encoder", .place = CPUPlace(1), .classes = 3};
  const job::DataOptions data{.path = folder.file("t.csv"), .standardize = true};

 private:
  std::vector<fine_tune::SourceOpener*>& openers_ = fine_tune::source_openers();
};

TEST_F(NewSource, GetsAHeadAndIsTrainedExportedAndPredicted) {
  const std::string out = folder.file("tuned.onnx");
  const job::TrainResult result = job::train(model, data, {.epochs = 20, .out = out});
  EXPECT_EQ(result.updates, 60);
  EXPECT_EQ(result.saved, out);

  // The export needs no option: it knows the columns, their scaling and the classes.
  const std::vector<std::string> guesses = job::predict({out}, {data.path}).classes;
  ASSERT_EQ(guesses.size(), kinds.size());
  double right = 0;
  for (std::size_t i = 0; i < kinds.size(); ++i) right += guesses[i] == kinds[i] ? 1 : 0;
  EXPECT_GT(right, 80);
  EXPECT_DOUBLE_EQ(job::evaluate({out}, {data.path}).results.at("acc"), right / 96);
}

TEST_F(NewSource, IsFrozenAndResumed) {
  job::TrainOptions options{
      .epochs = 1, .freeze = R"([01]\..*)", .out = folder.file("one.safetensors")};
  job::train(model, data, options);
  options.epochs = 2;
  options.out = folder.file("two.safetensors");
  job::train(model, data, options);
  const StateDict one = load(folder.file("one.safetensors"));
  const StateDict two = load(options.out);
  for (const auto& [name, value] : one) {
    EXPECT_EQ(static_cast<bool>(same_state({{name, value}}, {{name, two.at(name)}})),
              !name.starts_with("head."))
        << name;
  }

  options.checkpoint_dir = folder.file("run");
  options.resume = true;
  options.out = folder.file("resumed.safetensors");
  for (const std::int64_t epochs : {1, 2}) {
    options.epochs = epochs;
    job::train(model, data, options);
  }
  EXPECT_TRUE(same_state(load(options.out), two));
  EXPECT_TRUE(refused([&] { job::train(model, {data.path}, options); }, {"differ", "scaling"}));
}

}  // namespace
}  // namespace oarlock::fixtures

#include "oarlock/job.h"

#include "cli/command.h"
#include "oarlock/nn.h"
#include "oarlock/onnx/export.h"

namespace oarlock::io_test {
namespace {

class Job : public Command, public testing::WithParamInterface<const char*> {
 protected:
  Job() {
    onnx::export_network(nn::Sequential{nn::Linear(4, 8), nn::Dropout(0.2), nn::Linear(8, 3)},
                         folder.file("model.onnx"), {{"x", {-1, 4}}});
  }

  std::string name() const {
    return std::string(GetParam()) == "mlp" ? "mlp" : folder.file(GetParam());
  }
};

TEST_P(Job, GivesTheCommandsResults) {
  const std::string common = " --data . --threads 1 --batch-size 4";
  ASSERT_EQ(run("train " + name() + common + " --epochs 2 --schedule cosine --seed 3 --mean 0.1" +
                " --log a.log --out a.onnx"),
            0)
      << err;
  ASSERT_EQ(run("predict a.onnx --out a.csv" + common), 0) << err;
  ASSERT_EQ(run("eval a.onnx --json" + common), 0) << err;

  job::ModelOptions model{.name = name(), .batch_size = 4, .place = CPUPlace(1)};
  const job::TrainResult result = job::train(model, {.path = folder.path(), .mean = {0.1}},
                                             {.epochs = 2,
                                              .optimizer = {.schedule = "cosine"},
                                              .seed = 3,
                                              .log = folder.file("b.log"),
                                              .out = folder.file("b.onnx")});
  EXPECT_EQ(result.updates, 6);
  EXPECT_EQ(folder.read("b.log"), folder.read("a.log"));
  model.name = result.saved;
  job::predict(model, {folder.path()}, folder.file("b.csv"));
  EXPECT_EQ(folder.read("b.csv"), folder.read("a.csv"));
  const job::Evaluation evaluation = job::evaluate(model, {folder.path()});
  EXPECT_EQ(evaluation.samples, 5);
  EXPECT_EQ(field(out, "loss"), Numbers{evaluation.results.at("loss")});
}

TEST_P(Job, RefusesOptionsThatTheCommandsParserWould) {
  const auto refuses = [&](const job::TrainOptions& options) {
    EXPECT_THROW(job::train({name()}, {folder.path()}, options), UsageError);
  };
  refuses({.epochs = 0});
  refuses({.accumulate = 0});
  refuses({.resume = true});
  refuses({.eval_data = folder.path(), .eval_split = 0.5});
  refuses({.out = folder.file("model.txt")});
  EXPECT_THROW(job::evaluate({.name = name(), .batch_size = 0}, {folder.path()}), UsageError);
}

INSTANTIATE_TEST_SUITE_P(Sources, Job, testing::Values("mlp", "model.onnx"));

}  // namespace
}  // namespace oarlock::io_test

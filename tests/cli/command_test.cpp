#include "cli/command.h"

#include <cmath>

#include "oarlock/io/npy.h"

namespace oarlock::io_test {
namespace {

TEST_F(Command, TrainsOnEveryBatchAndLearns) {
  const std::string log = train("--batch-size 4 --epochs 5 --lr 0.01");
  EXPECT_EQ(field(log, "step").size(), 15);
  EXPECT_EQ(field(log, "epoch"), (Numbers{1, 2, 3, 4, 5}));
  EXPECT_EQ(field(log, "accuracy").back(), 1);
  EXPECT_NE(out.find("accuracy 100.00%"), std::string::npos) << out;
  EXPECT_NE(out.find("samples/s"), std::string::npos) << out;
  EXPECT_EQ(err.find('\r'), std::string::npos);
}

TEST_F(Command, EvaluationIsTheMeanOverAllSamples) {
  const double whole = field(train("--lr 0"), "loss", "eval").at(0);
  EXPECT_NEAR(field(train("--lr 0 --batch-size 4"), "loss", "eval").at(0), whole, 1e-6);
}

TEST_F(Command, TheSeedFixesARunAndEachFlagChangesIt) {
  const std::string base = "--batch-size 4 ";
  const std::string log = train(base);
  EXPECT_EQ(train(base), log);
  for (const char* flag :
       {"--seed 1", "--no-shuffle", "--optimizer sgd", "--optimizer momentum", "--optimizer adamw",
        "--weight-decay 0.1", "--clip 0.001", "--mean 0.5", "--std 2", "--freeze '0[.].*'",
        "--eval-split 0.3", "--accumulate 2", "--amp O1", "--amp O2 --amp-dtype float16"}) {
    EXPECT_NE(field(train(base + flag), "loss"), field(log, "loss")) << flag;
  }
}

TEST_F(Command, TheScheduleSpreadsOverTheUpdatesAfterWarmup) {
  const Numbers rates = field(train("--batch-size 2 --lr 0.5 --warmup 1 --schedule linear"), "lr");
  EXPECT_EQ(rates, (Numbers{0.25, 0.5, 0.375, 0.25, 0.125}));
}

TEST_F(Command, GptTrainsOnText) {
  folder.write("text", "to be or not to be");
  ASSERT_EQ(run("train gpt --data text --eval-data text --log log --epochs 1"), 0) << err;
  const Numbers losses = field(folder.read("log"), "loss");
  EXPECT_LT(losses.at(1), losses.at(0));
}

TEST_F(Command, AccumulatedBatchesEqualOneLargeBatch) {
  const Numbers large = field(train("--batch-size 6 --epochs 3"), "loss");
  const Numbers merged = field(train("--batch-size 2 --accumulate 3 --epochs 3"), "loss");
  ASSERT_EQ(merged.size(), large.size());
  for (std::size_t i = 0; i < large.size(); ++i) EXPECT_NEAR(merged[i], large[i], 1e-5);
}

TEST_F(Command, SavedWeightsEvaluateAndPredictWithTheirScaling) {
  const std::string log =
      train("--epochs 3 --mean 0.2 --std 0.5 --checkpoint-dir run --out w.safetensors");
  const double loss = field(log, "loss", "eval").back();
  for (const std::string weights : {"w.safetensors", "run/last.safetensors"}) {
    ASSERT_EQ(run("eval mlp --data . --json --batch-size 2 --weights " + weights), 0) << err;
    EXPECT_NEAR(field(out, "loss").at(0), loss, 1e-6);
  }
  EXPECT_NEAR(field(train("--weights w.safetensors --lr 0"), "loss", "eval").at(0), loss, 1e-6);

  ASSERT_EQ(run("predict mlp --data . --weights w.safetensors --out p.npz"), 0) << err;
  const Tensor logits = io::read_npz(folder.path() + "/p.npz", {"output"}).at(0).second;
  ASSERT_EQ(logits.shape(), (Ints{5, 3}));
  double total = 0;
  for (int row = 0; row < 5; ++row) {
    const auto odds = [&](int column) { return std::exp(logits.at(3 * row + column)); };
    total -= std::log(odds(row % 3) / (odds(0) + odds(1) + odds(2)));
  }
  EXPECT_NEAR(total / 5, loss, 1e-5);
  expect_failure("eval lenet --data . --weights w.safetensors", 1, "weights of mlp");
  expect_failure("eval mlp --data . --weights w.safetensors --mean 0", 1, "another scaling");
}

TEST_F(Command, ATableIsLearntAndPredictedByItsColumnsNames) {
  std::string table = "size,kind,weight\n";
  for (int i = 0; i < 20; ++i) {
    table +=
        std::to_string(i) + (i < 10 ? ",=small," : ",large,") + std::to_string(1000 + i % 3) + "\n";
  }
  folder.write("things.csv", table);
  folder.write("new.csv", "weight;size\r\n1001;18,5\r\n1000;1\r\n");
  // The sizes are also the numbers of the rows, so they are an input only by name.
  const std::string train =
      "train mlp --data things.csv --label kind --columns size,weight --epochs 30 --out "
      "w.safetensors";
  for (const std::string loss : {"cross_entropy", "bce"}) {
    ASSERT_EQ(run(train + " --loss " + loss), 0) << err;
    ASSERT_EQ(run("predict mlp --data new.csv --weights w.safetensors --out p.csv"), 0) << err;
    const std::string guesses = folder.read("p.csv");
    EXPECT_LT(guesses.find("\nlarge,"), guesses.find("\n'=small,")) << guesses;
    EXPECT_NE(guesses.find("\n'=small,"), std::string::npos) << guesses;
  }
}

TEST_F(Command, ARegressionLearnsFromArrays) {
  const Tensor x({4, 2}, std::vector<double>{0, 1, 1, 0, 1, 1, 0, 0});
  io::write_npz(folder.path() + "/d.npz",
                {{"x", x}, {"label", Tensor({4}, std::vector<float>{1, 2, 3, 0})}});
  ASSERT_EQ(run("train mlp --data d.npz --loss mse --epochs 100 --log log"), 0) << err;
  EXPECT_LT(field(folder.read("log"), "loss").back(), 0.01);
}

TEST_F(Command, TheReportStandsAloneAndKeepsNamesAsText) {
  folder.write("<b>.csv", "x,label\n1,0\n2,1\n");
  ASSERT_EQ(run("train mlp --data '<b>.csv' --eval-data '<b>.csv' --epochs 2 --report r.html"), 0)
      << err;
  const std::string page = folder.read("r.html");
  for (const char* part :
       {"&#60;b&#62;.csv", "<polyline", "Memory plan", "fuse_gemm_epilogue_pass"}) {
    EXPECT_NE(page.find(part), std::string::npos) << part;
  }
  for (const char* part : {"<b>", "<script", "http", "nan"})
    EXPECT_EQ(page.find(part), std::string::npos) << part;
}

TEST_F(Command, TheImageExampleLearns) {
  std::string pixels;
  std::string labels;
  for (int pair = 0; pair < 160; ++pair) {
    pixels += std::string(392, 127) + std::string(784, 0) + std::string(392, 127);
    labels += {3, 7};
  }
  for (const std::string split : {"train", "t10k"}) {
    folder.write(split + "-images-idx3-ubyte", idx({320, 28, 28}, pixels));
    folder.write(split + "-labels-idx1-ubyte", idx({320}, labels));
  }
  ASSERT_EQ(run(". lenet.safetensors", OARLOCK_IMAGE_EXAMPLE), 0) << err;
  EXPECT_EQ(out, "accuracy 1\n");
  EXPECT_FALSE(folder.read("lenet.safetensors").empty());
}

TEST_F(Command, TheTransformerExampleLearns) {
  ASSERT_EQ(run("--steps 3 --length 16", OARLOCK_TRANSFORMER_EXAMPLE), 0) << err;
  EXPECT_NE(out.find("fuse_dot_product_attention_pass"), std::string::npos);
}

TEST_F(Command, BadInputIsStatusOne) {
  expect_failure("train mlp --data absent", 1, "absent");
  expect_failure("train lenet --data .", 1, "at least 12x12");
  expect_failure("train gpt --data .", 1, "needs a text file");
  expect_failure("train mlp --data . --freeze weight", 1, "matches no whole name");
  expect_failure("train mlp --data . --log absent/log", 1, "cannot write absent/log");
  expect_failure("train mlp --data . --out absent/w.safetensors", 1, "cannot write absent/w");
  EXPECT_EQ(out, "");
  expect_failure("train mlp --data . --optimizer sgd --lr 1e18 --batch-size 2", 1, "the loss is");
  folder.write("t10k-images-idx3-ubyte", idx({5, 1, 1}, "abcde"));
  expect_failure("train mlp --data .", 1, "[1, 2, 2], but those to evaluate on are [1, 1, 1]");
}

TEST_F(Command, AWrongCallIsStatusTwo) {
  expect_failure("", 2, "Usage");
  expect_failure("train mlp", 2, "--data");
  expect_failure("train mlp --data . --lr nan", 2, "--lr");
  expect_failure("train mlp --data . --freeze '('", 2, "regular expression");
  expect_failure("train mlp --data . --resume", 2, "--checkpoint-dir");
  expect_failure("train mlp --data . --out net.pt", 2, ".onnx or .safetensors");
  expect_failure("train mlp --data . --pool mean", 2, "--pool is for ONNX files");
  expect_failure("bench alexnet", 2, "lenet");
  expect_failure("bench mlp --disable turbo", 2, "fuse_resunit");
  expect_failure("inspect mlp --enable winograd --disable winograd", 2, "both on and off");
}

TEST_F(Command, BenchReportsItsFigures) {
  ASSERT_EQ(run("bench mlp --seconds 0 --threads 1 --json --trace trace"), 0) << err;
  EXPECT_EQ(out.find('\n'), out.size() - 1);
  for (const char* key : {"step_ms", "compile_ms", "first_step_s", "arena_bytes", "peak_mib"}) {
    EXPECT_GT(field(out, key).at(0), 0) << key;
  }
  // Three products for each layer, less the gradient of the input.
  EXPECT_EQ(field(out, "flops").at(0), 2 * 64 * (2 * 784 * 256 + 3 * 256 * 256 + 3 * 256 * 10));
  EXPECT_EQ(field(folder.read("trace"), "dur").size(), 1);
  ASSERT_EQ(run("bench mlp --seconds 0 --threads 1 --profile"), 0) << err;
  EXPECT_NE(out.find("GFLOP/s"), std::string::npos);
}

TEST_F(Command, InspectFollowsItsFlags) {
  const auto figure = [&](const std::string& flags, const std::string& key) {
    EXPECT_EQ(run("inspect mlp --json " + flags), 0) << err;
    return field(out, key).at(0);
  };
  EXPECT_GT(figure("--train", "kernels"), figure("", "kernels"));
  const double arena = figure("--train", "arena_bytes");
  EXPECT_GT(figure("--train --batch-size 999", "arena_bytes"), arena);
  EXPECT_GT(figure("--train --disable memory_optimize", "arena_bytes"), arena);
  ASSERT_EQ(run("inspect mlp --dot graph"), 0) << err;
  EXPECT_NE(folder.read("graph").find("digraph"), std::string::npos);
}

}  // namespace
}  // namespace oarlock::io_test

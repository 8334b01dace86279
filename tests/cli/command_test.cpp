#include <gtest/gtest.h>
#include <sys/wait.h>

#include <sstream>

#include "data/files.h"

namespace oarlock::io_test {
namespace {

using Numbers = std::vector<double>;

/// The numbers after each `"key":` in the lines of JSON that hold `filter`.
Numbers field(const std::string& text, const std::string& key, const std::string& filter = "") {
  Numbers values;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    const std::size_t at = line.find('"' + key + "\":");
    if (at == std::string::npos || line.find(filter) == std::string::npos) continue;
    values.push_back(std::stod(line.substr(at + key.size() + 3)));
  }
  return values;
}

/// Runs the command in a folder of ten training and five test images. Class c lights up pixel c.
class Command : public testing::Test {
 protected:
  Command() {
    write_split("train", 10);
    write_split("t10k", 5);
  }

  void write_split(const std::string& split, std::uint32_t count) const {
    std::string pixels(std::size_t{count} * 4, 0);
    std::string labels;
    for (std::uint32_t i = 0; i < count; ++i) {
      pixels[i * 4 + i % 3] = static_cast<char>(255 - i * 10);
      labels += static_cast<char>(i % 3);
    }
    folder.write(split + "-images-idx3-ubyte", idx({count, 2, 2}, pixels));
    folder.write(split + "-labels-idx1-ubyte", idx({count}, labels));
  }

  int run(const std::string& arguments) {
    const std::string line =
        "cd '" + folder.path() + "' && '" OARLOCK_COMMAND "' " + arguments + " >out 2>err";
    const int status = std::system(line.c_str());
    out = folder.read("out");
    err = folder.read("err");
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  /// The log of a run that must succeed.
  std::string train(const std::string& flags) {
    EXPECT_EQ(run("train mlp --data . --threads 1 --log log " + flags), 0) << err;
    return folder.read("log");
  }

  void expect_failure(const std::string& arguments, int status, const std::string& words) {
    EXPECT_EQ(run(arguments), status) << arguments;
    EXPECT_NE(err.find(words), std::string::npos) << err;
  }

  Folder folder;
  std::string out;
  std::string err;
};

TEST_F(Command, TrainsOnEveryBatchAndLearns) {
  const std::string log = train("--batch-size 4 --epochs 5 --lr 0.01");
  EXPECT_EQ(field(log, "step").size(), 15);
  EXPECT_EQ(field(log, "epoch"), (Numbers{1, 2, 3, 4, 5}));
  EXPECT_EQ(field(log, "accuracy").back(), 1);
  EXPECT_NE(out.find("accuracy 100.00%"), std::string::npos) << out;
  EXPECT_NE(err.find("samples/s"), std::string::npos) << err;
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
  for (const char* flag : {"--seed 1", "--no-shuffle", "--optimizer sgd", "--optimizer momentum",
                           "--optimizer adamw", "--weight-decay 0.1", "--clip 0.001", "--mean 0.5",
                           "--std 2", "--freeze '0[.].*'", "--eval-split 0.3"}) {
    EXPECT_NE(field(train(base + flag), "loss"), field(log, "loss")) << flag;
  }
}

TEST_F(Command, TheScheduleSpreadsOverTheUpdatesAfterWarmup) {
  const Numbers rates = field(train("--batch-size 2 --lr 0.5 --warmup 1 --schedule linear"), "lr");
  EXPECT_EQ(rates, (Numbers{0.25, 0.5, 0.375, 0.25, 0.125}));
}

TEST_F(Command, GptTrainsOnText) {
  folder.write("text", "to be or not to be");
  ASSERT_EQ(run("train gpt --data text --eval-data text --log log"), 0) << err;
  const Numbers losses = field(folder.read("log"), "loss");
  EXPECT_LT(losses.at(1), losses.at(0));
}

TEST_F(Command, BadInputIsStatusOne) {
  expect_failure("train mlp --data absent", 1, "absent");
  expect_failure("train lenet --data .", 1, "at least 12x12");
  expect_failure("train gpt --data .", 1, "needs a text file");
  expect_failure("train mlp --data . --freeze weight", 1, "matches no whole name");
  expect_failure("train mlp --data . --log absent/log", 1, "cannot write absent/log");
  expect_failure("train mlp --data . --optimizer sgd --lr 1e18 --batch-size 2", 1, "the loss is");
  folder.write("t10k-images-idx3-ubyte", idx({5, 1, 1}, "abcde"));
  expect_failure("train mlp --data .", 1, "1x2x2, but those to evaluate on are 1x1x1");
}

TEST_F(Command, AWrongCallIsStatusTwo) {
  expect_failure("", 2, "Usage");
  expect_failure("train mlp", 2, "--data");
  expect_failure("train mlp --data . --lr nan", 2, "--lr");
  expect_failure("train mlp --data . --freeze '('", 2, "regular expression");
  expect_failure("bench alexnet", 2, "lenet");
  expect_failure("bench mlp --disable turbo", 2, "fuse_resunit");
  expect_failure("inspect mlp --enable winograd --disable winograd", 2, "both on and off");
  for (const std::string command : {"", "train", "bench", "inspect"}) {
    EXPECT_EQ(run(command + " --help"), 0);
    EXPECT_NE(out.find("Example:\n  oarlock " + command), std::string::npos) << out;
  }
}

TEST_F(Command, BenchReportsItsFigures) {
  ASSERT_EQ(run("bench mlp --seconds 0 --threads 1 --json --trace trace"), 0) << err;
  EXPECT_EQ(out.find('\n'), out.size() - 1);
  for (const char* key : {"step_ms", "compile_ms", "first_step_s", "arena_bytes", "peak_mib"}) {
    EXPECT_GT(field(out, key).at(0), 0) << key;
  }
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

#include <spawn.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <random>

#include "cli/command.h"

namespace oarlock::io_test {
namespace {

class Interruption : public Command {
 protected:
  // An epoch has three updates, the last of a short group, and the rate changes with each.
  static std::string training(const std::string& name, std::int64_t epochs) {
    return "train mlp --data . --threads 1 --batch-size 2 --accumulate 2 --warmup 1000 --resume" +
           (" --checkpoint-every 2 --checkpoint-dir " + name) + " --log " + name + ".log --out " +
           name + ".safetensors --epochs " + std::to_string(epochs);
  }

  std::int64_t logged_lines() const { return std::ranges::count(folder.read("broken.log"), '\n'); }

  /// Starts a run without end, signals it once it has logged more and a pause has passed, and
  /// returns its wait status.
  int interrupt(int signal, std::int64_t more_lines, unsigned pause_us) {
    const std::int64_t wanted = logged_lines() + more_lines;
    std::string shell = "sh";
    std::string flag = "-c";
    std::string line = "cd '" + folder.path() + "' && exec '" OARLOCK_COMMAND "' " +
                       training("broken", 1000000) + " >out 2>err";
    const std::vector<char*> words = {shell.data(), flag.data(), line.data(), nullptr};
    pid_t child = 0;
    int status = -1;
    if (posix_spawnp(&child, "sh", nullptr, nullptr, words.data(), environ) != 0) return status;
    while (logged_lines() < wanted) {
      if (waitpid(child, &status, WNOHANG) == child) return status;
      usleep(200);
    }
    usleep(pause_us);
    kill(child, signal);
    waitpid(child, &status, 0);
    return status;
  }

  void expect_to_end_as_if_unbroken() {
    const std::int64_t epochs = logged_lines() / 4 + 3;
    ASSERT_EQ(run(training("broken", epochs)), 0) << err;
    ASSERT_EQ(run(training("whole", epochs)), 0) << err;
    ASSERT_FALSE(folder.read("whole.safetensors").empty());
    EXPECT_TRUE(folder.read("broken.safetensors") == folder.read("whole.safetensors"));
    EXPECT_TRUE(folder.read("broken/last.safetensors") == folder.read("whole/last.safetensors"));
    EXPECT_EQ(folder.read("broken.log"), folder.read("whole.log"));
  }
};

TEST_F(Interruption, TwentyKillsLeaveTheBitsOfAnUnbrokenRun) {
  std::mt19937 engine(7);
  for (int kills = 0; kills < 20; ++kills) {
    const std::int64_t more_lines = static_cast<std::int64_t>(engine() % 6);
    const int status = interrupt(SIGKILL, more_lines, engine() % 8000);
    ASSERT_TRUE(WIFSIGNALED(status)) << folder.read("err");
  }
  expect_to_end_as_if_unbroken();
}

TEST_F(Interruption, CtrlCAndTermSaveAndStop) {
  for (const int signal : {SIGINT, SIGTERM}) {
    const int status = interrupt(signal, 3, 0);
    ASSERT_TRUE(WIFEXITED(status));
    EXPECT_EQ(WEXITSTATUS(status), 1);
    EXPECT_NE(folder.read("err").find("--resume goes on"), std::string::npos) << folder.read("err");
  }
  expect_to_end_as_if_unbroken();
}

TEST_F(Interruption, ResumingAFinishedRunStillWritesItsOutputs) {
  ASSERT_EQ(run(training("run", 2)), 0) << err;
  const std::string weights = folder.read("run.safetensors");
  std::filesystem::remove(folder.path() + "/run.safetensors");
  ASSERT_EQ(run(training("run", 2) + " --report r.html"), 0) << err;
  EXPECT_TRUE(folder.read("run.safetensors") == weights);
}

}  // namespace
}  // namespace oarlock::io_test

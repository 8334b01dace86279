#pragma once

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <sstream>

#include "data/files.h"

namespace oarlock::io_test {

using Numbers = std::vector<double>;

/// The numbers after each `"key":` in the lines of JSON that hold `filter`.
inline Numbers field(const std::string& text, const std::string& key,
                     const std::string& filter = "") {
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

  int run(const std::string& arguments, const std::string& program = OARLOCK_COMMAND) {
    const std::string line =
        "cd '" + folder.path() + "' && '" + program + "' " + arguments + " >out 2>err";
    const int status = std::system(line.c_str());
    out = folder.read("out");
    err = folder.read("err");
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  /// The log of a run that must succeed. By default it is one epoch, without the recipe.
  std::string train(const std::string& flags) {
    const char* epochs = flags.find("--epochs") == std::string::npos ? " --epochs 1" : "";
    EXPECT_EQ(run("train mlp --data . --threads 1 --log log " + flags + epochs), 0) << err;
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

}  // namespace oarlock::io_test

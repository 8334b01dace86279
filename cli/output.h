#pragma once

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace oarlock::cli {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// A file whose lines can be read as they are written. With an empty path they go nowhere.
class LineFile {
 public:
  explicit LineFile(std::string path);
  bool is_open() const { return file_ != nullptr; }
  void write(const std::string& line) const;

 private:
  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

/// Under a launcher, only the first process prints and writes.
bool is_first_rank();
/// To standard error, a line each.
void remark(const std::vector<std::string>& notes);

void expect_exists(const std::string& path);
/// Refuses a path that could not be written, before the work that would be lost.
void expect_writable(const std::string& path);

/// "loss 0.3121  accuracy 88.54%".
std::string describe(const std::map<std::string, double>& results);

}  // namespace oarlock::cli

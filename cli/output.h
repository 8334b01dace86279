#pragma once

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>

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
  [[noreturn]] void refuse() const;
  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

/// One epoch's progress, on standard error: a bar on a terminal, and elsewhere a plain line every
/// few seconds.
class Progress {
 public:
  /// `later_samples` come after this epoch, and count toward the time left.
  Progress(std::string title, std::int64_t samples, double later_samples);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void show(std::int64_t done, double loss);

 private:
  std::string title_;
  std::int64_t samples_;
  double later_samples_;
  bool terminal_;
  Stopwatch watch_;
  double shown_at_ = 0;
};

}  // namespace oarlock::cli

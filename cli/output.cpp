#include "output.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "oarlock/error.h"

namespace oarlock::cli {
namespace {

constexpr const char* kClearLine = "\r\x1b[K";

std::string clock_time(double seconds) {
  const auto whole = static_cast<std::int64_t>(std::min(seconds, 1e12));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

LineFile::LineFile(std::string path)
    : path_(std::move(path)),
      file_(path_.empty() ? nullptr : std::fopen(path_.c_str(), "w"), std::fclose) {
  if (!path_.empty() && !is_open()) refuse();
}

void LineFile::write(const std::string& line) const {
  if (!is_open()) return;
  if (std::fprintf(file_.get(), "%s\n", line.c_str()) < 0 || std::fflush(file_.get()) != 0)
    refuse();
}

void LineFile::refuse() const {
  throw Error(fmt::format("cannot write {}: {}", path_, std::generic_category().message(errno)));
}

Progress::Progress(std::string title, std::int64_t samples, double later_samples)
    : title_(std::move(title)),
      samples_(samples),
      later_samples_(later_samples),
      terminal_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (terminal_) std::fputs(kClearLine, stderr);
}

void Progress::show(std::int64_t done, double loss) {
  const double now = watch_.seconds();
  if (now - shown_at_ < (terminal_ ? 0.1 : 5) && done < samples_) return;
  shown_at_ = now;
  const double rate = static_cast<double>(done) / now;
  const double left = (static_cast<double>(samples_ - done) + later_samples_) / rate;
  const std::string status =
      fmt::format("{:3}%  loss {:.4f}  {:.{}f} samples/s  {} left", 100 * done / samples_, loss,
                  rate, rate < 100 ? 1 : 0, clock_time(left));
  if (!terminal_) {
    fmt::print(stderr, "{} {}\n", title_, status);
    return;
  }
  constexpr std::int64_t kBarWidth = 18;
  const std::string bar(kBarWidth * done / samples_, '#');
  // A line that wraps could not be drawn over.
  const std::string line = fmt::format("{} [{:.<{}}] {}", title_, bar, kBarWidth, status);
  fmt::print(stderr, "{}{}", kClearLine, line.substr(0, terminal_columns() - 1));
}

}  // namespace oarlock::cli

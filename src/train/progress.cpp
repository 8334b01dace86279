#include <sys/ioctl.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>

#include "base/error.h"
#include "oarlock/callbacks.h"
#include "train/ranks.h"

namespace oarlock::callbacks {
namespace {

constexpr const char* kClearLine = "\r\033[K";
constexpr std::int64_t kBarWidth = 16;
constexpr double kBarSeconds = 0.1;
constexpr double kLineSeconds = 5;

std::string clock_time(double seconds) {
  const auto whole = static_cast<std::int64_t>(std::min(seconds, 1e12));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string describe(const Logs& logs) {
  std::string text;
  for (const auto& [name, value] : logs) {
    text.insert(name == "loss" ? 0 : text.size(), fmt::format("  {} {:.4f}", name, value));
  }
  return text;
}

}  // namespace

/// The progress of one pass over the data.
class ProgBarLogger::Meter {
 public:
  /// `later_steps` come after this pass, and count toward the time left.
  Meter(std::string title, std::int64_t steps, double later_steps, bool bar)
      : title_(std::move(title)), steps_(steps), later_steps_(later_steps), bar_(bar) {}
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;
  ~Meter() {
    if (bar_) std::fputs(kClearLine, stderr);
  }

  void count(const Run& run) {
    ++batches_;
    samples_ += static_cast<double>(run.batch_size);
    tokens_ += static_cast<double>(run.tokens);
  }
  bool due() const { return seconds() - shown_at_ >= (bar_ ? kBarSeconds : kLineSeconds); }

  void show(std::int64_t done, const Logs& logs) {
    shown_at_ = seconds();
    const double left = (static_cast<double>(steps_ - done) + later_steps_) * shown_at_ / batches_;
    const std::string status =
        fmt::format("{}/{}  {}  {} left{}", done, steps_, rate(), clock_time(left), describe(logs));
    if (!bar_) return print(fmt::format("{}  {}\n", title_, status));
    const std::string filled(kBarWidth * done / steps_, '#');
    const std::string line = fmt::format("{} [{:.<{}}] {}", title_, filled, kBarWidth, status);
    // The line must not wrap, or the next one could not overwrite it.
    print(line.substr(0, terminal_columns() - 1));
  }

  void finish(const Logs& logs) const {
    print(fmt::format("{}{}  {}  {:.1f} s\n", title_, describe(logs), rate(), seconds()));
  }

 private:
  using Clock = std::chrono::steady_clock;

  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  std::string rate() const {
    const double value = (tokens_ > 0 ? tokens_ : samples_) / seconds();
    return fmt::format("{:.{}f} {}/s", value, value < 100 ? 1 : 0,
                       tokens_ > 0 ? "tokens" : "samples");
  }
  // Unlike fmt::print, this does not throw if the terminal has closed, so the run continues.
  void print(const std::string& text) const {
    std::fputs(((bar_ ? kClearLine : "") + text).c_str(), stderr);
  }

  std::string title_;
  std::int64_t steps_;
  double later_steps_;
  bool bar_;
  Clock::time_point start_ = Clock::now();
  double shown_at_ = 0;
  double batches_ = 0;
  double samples_ = 0;
  double tokens_ = 0;
};

ProgBarLogger::ProgBarLogger(std::int64_t log_freq, int verbose)
    : log_freq_(log_freq), verbose_(verbose) {
  if (log_freq < 1) fail("log_freq must be positive, not {}", log_freq);
  if (verbose < 0 || verbose > 2) fail("verbose must be 0, 1 or 2, not {}", verbose);
}

void ProgBarLogger::start(const std::string& title, std::int64_t steps, double later_steps) {
  const bool bar = verbose_ == 1 && isatty(STDERR_FILENO) != 0;
  meter_ = std::make_shared<Meter>(title, steps, later_steps, bar);
}

void ProgBarLogger::on(Event event, std::int64_t index, const Logs& logs) {
  if (verbose_ == 0 || !train::is_first_rank()) return;
  const Run& now = run();
  switch (event) {
    case Event::epoch_begin:
      return start(fmt::format("epoch {}/{}", index + 1, now.epochs), now.steps,
                   static_cast<double>(now.epochs - index - 1) * static_cast<double>(now.steps));
    case Event::eval_begin:
      return start("eval", now.eval_steps, 0);
    case Event::predict_begin:
      return start("predict", now.eval_steps, 0);
    case Event::train_batch_end:
    case Event::eval_batch_end:
    case Event::predict_batch_end:
      if (!meter_) return;
      meter_->count(now);
      if (verbose_ == 2 ? (index + 1) % log_freq_ == 0 : meter_->due())
        meter_->show(index + 1, logs);
      return;
    case Event::epoch_end:
    case Event::eval_end:
    case Event::predict_end:
      if (meter_) meter_->finish(logs);
      [[fallthrough]];
    case Event::train_end:
      return meter_.reset();
    default:
      return;
  }
}

}  // namespace oarlock::callbacks

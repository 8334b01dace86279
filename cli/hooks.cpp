#include "hooks.h"

#include <atomic>
#include <csignal>
#include <ctime>

#include "console.h"

namespace oarlock::cli {
namespace {

std::atomic<const Model*> model_to_stop;

/// In seconds of the monotonic clock, or below 0.
std::atomic<double> first_signal_at;

/// A wrapper such as `timeout` passes a signal on that the process has got already, and a closing
/// terminal sends several. So only a later Ctrl-C or SIGTERM is a second one.
void save_and_stop(int signal) {
  constexpr double kEchoSeconds = 1;
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const double now = static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
  double first = -1;
  if (first_signal_at.compare_exchange_strong(first, now))
    return model_to_stop.load()->save_and_stop();
  if (signal == SIGHUP || now - first < kEchoSeconds) return;
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void handle_signals(void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  // Under nohup it stays ignored.
  if (hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
}

/// The bar alone: the command prints the results itself, on one line.
class Progress : public callbacks::ProgBarLogger {
 public:
  void on(callbacks::Event event, std::int64_t index, const Logs& logs) override {
    using enum callbacks::Event;
    // At the end of training the logger removes its bar, and prints nothing.
    ProgBarLogger::on(event == epoch_end || event == eval_end ? train_end : event, index,
                      as_printed(logs));
  }
};

}  // namespace

void EpochLines::on_epoch_begin(std::int64_t, const Logs&) {
  watch_ = {};
  samples_ = 0;
}

void EpochLines::on_train_batch_end(std::int64_t, const Logs&) {
  unit_ = run().tokens > 0 ? "tokens" : "samples";
  samples_ += run().tokens > 0 ? run().tokens : run().batch_size;
}

void EpochLines::on_epoch_end(std::int64_t, const Logs& logs) {
  training_ = fmt::format("  train loss {:.4f}", logs.at("loss"));
  rate_ = static_cast<double>(samples_) / watch_.seconds();
  if (run().eval_steps == 0) print("");
}

void EpochLines::on_eval_end(const Logs& logs) { print("  eval " + describe(logs)); }

void EpochLines::print(const std::string& evaluation) const {
  if (!is_first_rank()) return;
  const bool heard =
      say(fmt::format("epoch {}/{}{}{}  {:.{}f} {}/s  {:.1f} s\n", run().epoch + 1, run().epochs,
                      training_, evaluation, rate_, rate_ < 100 ? 1 : 0, unit_, watch_.seconds()));
  if (!heard && !leaves_files_) model().stop_training();
}

job::Observer on_console() {
  return {.on_note = [](const std::string& note) { remark({note}); }, .callbacks = {Progress()}};
}

StopOnSignal::StopOnSignal(const Model& model) : model_(model) {
  model_to_stop = &model_;
  first_signal_at = -1;
  handle_signals(save_and_stop);
}

// A signal's echo must not take the place of the exit status.
StopOnSignal::~StopOnSignal() { handle_signals(first_signal_at < 0 ? SIG_DFL : SIG_IGN); }

}  // namespace oarlock::cli

#include "hooks.h"

#include <atomic>
#include <csignal>

#include "console.h"
#include "oarlock/error.h"

namespace oarlock::cli {
namespace {

std::atomic<const Model*> model_to_stop;

void handle_signals(void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

}  // namespace

void EpochLines::on_epoch_begin(std::int64_t, const Logs&) { watch_ = {}; }

void EpochLines::on_epoch_end(std::int64_t, const Logs& logs) {
  training_ = fmt::format("  train loss {:.4f}", logs.at("loss"));
  if (run().eval_steps == 0) print("");
}

void EpochLines::on_eval_end(const Logs& logs) { print("  eval " + describe(logs)); }

void EpochLines::print(const std::string& evaluation) const {
  if (!is_first_rank()) return;
  const bool heard = say(fmt::format("epoch {}/{}{}{}  {:.1f} s\n", run().epoch + 1, run().epochs,
                                     training_, evaluation, watch_.seconds()));
  if (!heard && !leaves_files_) model().stop_training();
}

void Log::on(callbacks::Event event, std::int64_t index, const Logs& logs) {
  try {
    JsonLog::on(event, index, event == callbacks::Event::eval_end ? for_json(logs) : logs);
  } catch (const Error& error) {
    if (event != callbacks::Event::train_end) throw;
    complain(error.what());
  }
}

void Ending::on_train_end(const Logs& logs) {
  checkpointed_ = run().checkpointed;
  result_ = {
      .updates = run().updates, .interrupted = run().interrupted, .train = logs, .eval = eval_};
}

StopOnSignal::StopOnSignal(const Model& model) {
  model_to_stop = &model;
  handle_signals([](int) { model_to_stop.load()->save_and_stop(); });
}

StopOnSignal::~StopOnSignal() { handle_signals(SIG_DFL); }

}  // namespace oarlock::cli

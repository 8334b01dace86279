#include "job/hooks.h"

#include "base/error.h"
#include "job/options.h"

namespace oarlock::job {

void Resumption::on_train_begin(const Logs&) {
  first_updates_ = run().updates;
  if (run().resumed) tell(observer_, {fmt::format("resuming after {} updates", first_updates_)});
}

void Resumption::on_train_end(const Logs&) {
  if (run().resumed && !run().interrupted && run().updates == first_updates_)
    tell(observer_, {"the run had nothing left to train; with more --epochs it trains on"});
}

void ScheduleAlignment::on_train_batch_begin(std::int64_t step, const Logs&) {
  if (std::exchange(aligned_, true)) return;
  const auto updates_for = [&](std::int64_t batches) { return (batches - 1) / accumulate_ + 1; };
  model().optimizer().schedule()->step((run().epoch + 1) * updates_for(run().steps) -
                                       updates_for(run().steps - step));
}

void Log::on(callbacks::Event event, std::int64_t index, const Logs& logs) {
  Logs written = logs;
  if (const auto entry = written.extract("acc")) written["accuracy"] = entry.mapped();
  try {
    JsonLog::on(event, index, written);
  } catch (const Error& error) {
    if (event != callbacks::Event::train_end) throw;
    problems_.emplace_back(error.what());
  }
}

void Outcome::on_train_end(const Logs& logs) {
  checkpointed_ = run().checkpointed;
  result_ = {
      .updates = run().updates, .interrupted = run().interrupted, .train = logs, .eval = eval_};
}

}  // namespace oarlock::job

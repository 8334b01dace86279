#include "oarlock/html_report.h"

#include <filesystem>
#include <utility>

#include "base/error.h"
#include "report/training_report.h"
#include "train/ranks.h"
#include "train/state_parts.h"

namespace oarlock::callbacks {

/// What one call of `fit` has shown so far.
struct HtmlReport::Record {
  report::Curves curves;
  Logs latest_eval;
  /// False for a resumed run that finds nothing left to do.
  bool progressed = false;
};

HtmlReport::HtmlReport(std::string path, std::string title)
    : path_(std::move(path)), title_(std::move(title)), record_(std::make_shared<Record>()) {
  if (path_.empty()) fail("HtmlReport needs the path of a file");
}

void HtmlReport::on(Event event, std::int64_t /*index*/, const Logs& logs) {
  const Run& now = run();
  const bool is_fit = now.epochs > 0;
  if (!is_fit || !train::is_first_rank()) return;
  record_->curves.record(event, now, logs);
  if (event == Event::train_batch_end || event == Event::epoch_end || event == Event::eval_end)
    record_->progressed = true;
  if (event == Event::train_begin) {
    report::expect_report_path(path_);
    record_ = std::make_shared<Record>();
  } else if (event == Event::eval_end) {
    record_->latest_eval = logs;
  } else if (event == Event::train_end && now.updates > 0) {
    write(logs);
  }
}

void HtmlReport::write(const Logs& train_logs) const {
  // A run with nothing to do has compiled no step, so its page would say less than the one that is
  // there.
  if (std::error_code absent; !record_->progressed && std::filesystem::exists(path_, absent))
    return;
  const Run& now = run();
  report::write_report(path_, {.title = title_.empty() ? model().network()->kind() : title_,
                               .result = {.updates = now.updates,
                                          .interrupted = now.interrupted,
                                          .train = train_logs,
                                          .eval = record_->latest_eval},
                               .curves = record_->curves,
                               .resumable = now.checkpointed});
}

StateDict HtmlReport::state_dict() const {
  StateDict values;
  train::add_under(values, "curves.", record_->curves.state_dict());
  for (const auto& [name, value] : record_->latest_eval)
    values["eval." + name] = train::number_tensor(value);
  return values;
}

void HtmlReport::set_state_dict(const StateDict& values) {
  record_->curves.set_state_dict(train::part_under(values, "curves."));
  record_->latest_eval.clear();
  for (const auto& [name, value] : train::part_under(values, "eval."))
    record_->latest_eval[name] = value.item();
}

}  // namespace oarlock::callbacks

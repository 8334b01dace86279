#include "train/callback_list.h"

#include <algorithm>
#include <exception>
#include <map>

#include "base/error.h"
#include "train/attachment.h"
#include "train/state_parts.h"

namespace oarlock::train {

bool has_kind(const Callbacks& list, const std::string& kind) {
  return std::ranges::any_of(list, [&](const auto& item) { return item->kind() == kind; });
}

CallbackList::CallbackList(Callbacks list, const callbacks::Run& run)
    : list_(std::move(list)), run_(run) {
  if (run.verbose != 0 && !has_kind(list_, "ProgBarLogger")) {
    list_.insert(list_.begin(), callbacks::ProgBarLogger(run.log_freq, run.verbose));
  }
  earlier_runs_.reserve(list_.size());
  for (const auto& callback : list_)
    earlier_runs_.push_back(callbacks::Attachment::exchange(*callback, &run_));
}

CallbackList::~CallbackList() {
  for (std::size_t i = list_.size(); i-- > 0;)
    callbacks::Attachment::exchange(*list_[i], earlier_runs_[i]);
}

void CallbackList::notify(callbacks::Event event, std::int64_t index, const Logs& logs) const {
  std::exception_ptr failure;
  for (const auto& callback : list_) {
    try {
      callback->on(event, index, logs);
    } catch (const Error&) {
      // At the end, a log that has failed must not keep a later callback from saving the model.
      if (event != callbacks::Event::train_end) throw;
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

std::vector<std::string> CallbackList::prefixes() const {
  std::vector<std::string> result;
  result.reserve(list_.size());
  std::map<std::string, int> seen;
  for (const auto& callback : list_) {
    const std::string kind = callback->kind();
    result.push_back(fmt::format("{}.{}.", kind, seen[kind]++));
  }
  return result;
}

StateDict CallbackList::state_dict() const {
  StateDict values;
  const std::vector<std::string> names = prefixes();
  for (std::size_t i = 0; i < list_.size(); ++i)
    add_under(values, names[i], list_[i]->state_dict());
  return values;
}

void CallbackList::set_state_dict(const StateDict& values) const {
  const std::vector<std::string> names = prefixes();
  for (std::size_t i = 0; i < list_.size(); ++i) {
    const StateDict own = part_under(values, names[i]);
    if (!own.empty()) list_[i]->set_state_dict(own);
  }
}

}  // namespace oarlock::train

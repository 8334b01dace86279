#include "train/resuming.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "train/snapshot.h"
#include "train/state_parts.h"

namespace oarlock::train {

StateDict with_current_names(StateDict saved, const std::vector<std::string>& results) {
  if (std::ranges::count(results, "acc") == 0 || std::ranges::count(results, "accuracy") > 0) {
    return saved;
  }
  for (const auto& [old, now] : {std::pair{"metrics.accuracy.counts", "metrics.acc.counts"},
                                 {"train_logs.accuracy", "train_logs.acc"},
                                 {"eval_logs.accuracy", "eval_logs.acc"}}) {
    if (auto entry = saved.extract(old)) saved[now] = entry.mapped();
  }
  return saved;
}

void resume_run(const Checkpoint& file, const std::string& path, const FitOptions& options,
                const FitData& data, Position& position, RunRecord& record) {
  const StateDict saved = part_under(file.tensors, kRunPart);
  // The data is compared first, since a position inside an epoch means nothing in other data.
  const std::string other_data = data.compare_with(saved, path);
  if (!other_data.empty() && !options.allow_new_data) {
    fail(
        "cannot resume from {}: it was trained on other data ({}). Give a new run another "
        "folder. To go on with this data instead, set allow_new_data (--allow-new-data)",
        path, other_data);
  }
  position.restore(saved, data);
  record.restore(file, path);
  // Further training uses this call's data and settings. If none is left, the saved weights would
  // be mistaken for the result of data or settings that they never had.
  if (position.has_batches_left()) return;
  if (!other_data.empty()) {
    fail("the run in {} is finished, so it would not train on the new data: give it more epochs",
         path);
  }
  if (const std::string other = record.difference(saved, position.is_past_end()); !other.empty()) {
    fail(
        "the run in {} has nothing left to train, and {}, so the change would have no effect: give "
        "a new run another folder{}",
        path, other, position.stopped != 0 ? "" : ", or this one more epochs");
  }
}

}  // namespace oarlock::train

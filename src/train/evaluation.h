#pragma once

#include <optional>

#include "train/callback_list.h"
#include "train/distributed_loader.h"
#include "train/session.h"

/// The loops of evaluation and prediction.
namespace oarlock::train {

void expect_positive(const char* what, std::int64_t value);

/// Evaluates `run().eval_steps` steps. If it is `interruptible`, `save_and_stop` cuts it short, and
/// it then returns nothing.
std::optional<Logs> evaluate(Session& session, const DistributedLoader& loader, CallbackList& list,
                             bool interruptible = false);
std::vector<std::vector<Tensor>> predict(Session& session, const DistributedLoader& loader,
                                         CallbackList& list);

}  // namespace oarlock::train

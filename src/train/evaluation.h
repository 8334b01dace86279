#pragma once

#include <optional>

#include "train/callback_list.h"
#include "train/session.h"

/// The passes over data that do not train.
namespace oarlock::train {

void expect_positive(const char* what, std::int64_t value);

/// Goes over `run().eval_steps` steps. Nothing if it is `interruptible`, and `save_and_stop` has
/// cut it short.
std::optional<Logs> evaluate(Session& session, const Feeder& feeder, CallbackList& list,
                             bool interruptible = false);
std::vector<std::vector<Tensor>> predict(Session& session, const Feeder& feeder,
                                         CallbackList& list);

}  // namespace oarlock::train

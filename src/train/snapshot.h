#pragma once

#include "train/session.h"

/// A model's state under structural keys. The network's weights and buffers keep their own names;
/// all else starts with '@'.
namespace oarlock::train {

/// Where `fit` keeps its position.
inline constexpr const char* kRunPart = "@run.";

/// The run that trained what a file holds. 0 if the file does not say.
std::int64_t run_id_in(const StateDict& file);

/// The tensor itself, which the next step changes. Undefined if there is no value.
Tensor stored_value(const Parameter& parameter);
/// Those tensors, after giving a first value to what has none.
StateDict stored_values(const NamedParameters& state);

/// The weights, the buffers and what the optimizer keeps.
NamedParameters trained_state(const Session& session);

/// Everything but the position in the data. An error if training has diverged.
StateDict snapshot(Session& session);

/// Refuses, on all ranks, a file that could not even take the network's weights.
void expect_room_for(const nn::Layer& network, const std::string& path);

/// Returns the keys that it skipped. What `prepare` has yet to bring waits in the session.
std::vector<std::string> restore(Session& session, const Checkpoint& file,
                                 const ModelLoadOptions& options);
/// The part that needs `prepare`: the losses' own state, the schedule and the rate.
void restore_settings(const Session& session, const StateDict& values);
/// The part that needs the train program.
void restore_optimizer(const Session& session, const StateDict& values, bool skip_mismatch);

}  // namespace oarlock::train

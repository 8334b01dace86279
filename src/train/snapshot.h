#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>

#include "train/model_definition.h"
#include "train/run_state.h"

/// What a model saves, and under which keys. The network's weights and buffers keep their own
/// names, and every other key starts with '@'.
namespace oarlock::train {

/// `fit` keeps its position and its callbacks' state under this prefix.
inline constexpr const char* kRunPart = "@run.";
inline constexpr const char* kOptimizerPart = "@optimizer.";
inline constexpr const char* kScheduleKey = "@schedule.last_epoch";
inline constexpr const char* kRateKey = "@rate.current";
inline constexpr const char* kInitialRateKey = "@rate.first";
inline constexpr const char* kSeedKey = "@random.seed";
inline constexpr const char* kUpdatesKey = "@updates";

/// A model's run counters, by their keys.
std::map<std::string, RunCounter> run_counters(const ModelDefinition& model);
/// What the optimizer keeps for each weight, as `@optimizer.<the weight's first name>.<name>`.
NamedParameters per_weight_optimizer_state(const ModelDefinition& model);
/// What it keeps for all weights together, such as the loss scale, as `@optimizer.<name>`.
NamedParameters shared_optimizer_state(const ModelDefinition& model);
/// The weights and the buffers, followed by both kinds of optimizer state.
NamedParameters state_with_optimizer(const ModelDefinition& model);

/// The id of the run that trained what a file holds, or 0 if the file does not say.
std::int64_t run_id_in(const StateDict& file);

/// The contents of a checkpoint. A parameter is read only as it is written, so that saving needs no
/// second copy of the model. Save a snapshot before the next step changes those parameters.
using Snapshot = std::map<std::string, std::variant<Tensor, Parameter>>;

Snapshot take_snapshot(const ModelDefinition& model, const RunState& run);
void save_snapshot(const Snapshot& snapshot, const std::string& path, const Metadata& metadata);

/// Throws on all ranks if the file could not even take the network's weights.
void expect_room_for(const nn::Layer& network, const std::string& path);

}  // namespace oarlock::train

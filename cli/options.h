#pragma once

#include <optional>
#include <string>

#include "commands.h"
#include "oarlock/fine_tune.h"

/// From flags to the library's objects.
namespace oarlock::cli {

/// Empty for a ready network.
std::string model_file(const ModelFlags& flags);
/// Shows the tuner's notes.
fine_tune::Tuner open_tuner(const ModelFlags& flags);
/// Adds to `trainable` what the checkpoint has trained, which must be known when the file is
/// loaded.
ModelFlags as_trained_in(const std::string& checkpoint, ModelFlags flags);
/// That of the flags, or else the one that the model fixes, or else `usual`.
std::int64_t batch_size_for(const fine_tune::Tuner& tuner, const ModelFlags& flags,
                            std::int64_t usual);

/// What the flags leave open is the model's own choice. A schedule spreads over `updates`.
optimizer::Optimizer make_optimizer(const std::string& model, const OptimizerFlags& flags = {},
                                    std::int64_t updates = 1);
BuildStrategy make_strategy(const StrategyFlags& flags);
/// Nothing without `--amp`.
std::optional<amp::Config> amp_config(const AmpFlags& flags, const nn::Layer& network);
std::optional<io::Normalization> scaling_of(const DataFlags& flags);

}  // namespace oarlock::cli

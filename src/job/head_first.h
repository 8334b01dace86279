#pragma once

#include <cstdint>
#include <optional>

#include "job/datasets.h"

/// The gradients of a random head would spoil pretrained features. So a new head first trains
/// alone, which takes little time once the features of each sample have been computed.
namespace oarlock::job {

/// A last linear layer that no file has supplied, and that gives one row of logits a sample.
struct NewHead {
  Parameter weight;
  Parameter bias;
};

std::optional<NewHead> find_new_head(const fine_tune::Tuner& tuner);

/// Enough epochs for a head to settle on so many samples.
std::int64_t usual_head_epochs(std::int64_t samples);

/// Trains it for at most `epochs`, and keeps the weights that are best on `sets.eval`.
void train_head(const fine_tune::Tuner& tuner, const NewHead& head, const Datasets& sets,
                std::int64_t epochs, std::int64_t batch_size, std::uint64_t seed);

}  // namespace oarlock::job

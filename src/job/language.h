#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "folders/decoder_folder.h"
#include "oarlock/job.h"

/// What a job does otherwise for a language model.
namespace oarlock::job {

/// Null for any other model.
const folders::DecoderFolder* decoder_folder(const fine_tune::Tuner& tuner);

/// Refuses a run on this data that cannot fit into the memory, before any weight is read.
void expect_training_to_fit(const fine_tune::Tuner& tuner, const TrainOptions& options,
                            const io::Dataset& data, std::int64_t batch_size, bool keeps_best);

/// The perplexity of a mean loss, beside that from before training if it is known.
Scorecard perplexity_card(const folders::DecoderFolder& folder, double loss, std::int64_t samples,
                          const std::string& split = "", std::optional<double> loss_before = {});

}  // namespace oarlock::job

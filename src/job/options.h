#pragma once

#include <optional>
#include <string>
#include <vector>

#include "oarlock/job.h"

/// From a job's options to a tuner and its data.
namespace oarlock::job {

/// Under a launcher, only the first process writes.
bool is_first_rank();

void tell(const Observer& observer, const std::vector<std::string>& notes);

/// Nothing without a rank.
std::optional<nn::LoraOptions> lora_of(const ModelOptions& model);

/// `resumes` is the checkpoint that the run goes on from, or "".
fine_tune::Tuner open_tuner(const ModelOptions& model, const std::string& resumes,
                            bool keep_head = false);
/// For a job that does not train: the model keeps its head.
fine_tune::Tuner open_trained(const ModelOptions& model, const Observer& observer);

/// Tells the observer of the reader's notes.
io::Data open_data(const fine_tune::Tuner& tuner, const DataOptions& data, io::Split split,
                   bool labelled, const Observer& observer);
/// `reading` has what the job asks of the reader besides `data`.
io::Data open_data(const fine_tune::Tuner& tuner, const DataOptions& data, io::DataOptions reading,
                   const Observer& observer);

/// The files that the model's own file stands for, such as its external data.
std::vector<std::string> parts_of(const fine_tune::Tuner& tuner);

bool is_ready_network(const std::string& name);

/// Mixed precision changes nothing in a network of float64.
void expect_amp_applies(const nn::Layer& network);

}  // namespace oarlock::job

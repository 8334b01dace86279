#pragma once

#include <cstdint>
#include <string>

#include "job/datasets.h"

/// The automatic recipe. It only chooses options, from the sizes of the model and the data, so the
/// flags that it prints repeat the run. docs/recipe.md gives its rules.
namespace oarlock::job {

/// The network to train, which for `mlp` on a table is `tabular`.
std::string network_for(const ModelOptions& model, const DataOptions& data);

/// Whether it starts from stored weights.
bool is_pretrained(const fine_tune::Tuner& tuner);

/// The options of a run, with the batch size.
struct Recipe {
  TrainOptions options;
  std::int64_t batch_size = 1;
};

/// Fills in each option that the user has left open.
Recipe choose_recipe(const fine_tune::Tuner& tuner, const ModelOptions& model, TrainOptions given,
                     const Datasets& sets);

std::string as_flags(const Recipe& recipe);

/// With `accumulate` and under a launcher, several batches make one.
std::int64_t updates_per_epoch(const Recipe& recipe, std::int64_t samples);

}  // namespace oarlock::job

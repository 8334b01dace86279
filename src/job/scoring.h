#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "oarlock/job.h"
#include "report/scorer.h"

/// Scores a tuner's network, for the end of training and for `evaluate`.
namespace oarlock::job {

/// A table's label columns, if it has several.
std::vector<std::string> label_names(const fine_tune::Tuner& tuner);

/// The names of the classes, by their numbers. A lone score that has a name of its own, such as
/// "toxic", is that of class 1, so class 0 is "not toxic".
std::vector<std::string> class_names(const fine_tune::Tuner& tuner);

/// Null for a task that has no score.
std::shared_ptr<report::Scorer> scorer_for(const fine_tune::Tuner& tuner);
/// What the scorer has found, once it has seen so many samples.
report::Assessment assessment_of(const report::Scorer& scorer, std::int64_t samples);

struct ScoredData {
  io::Data data;
  /// The samples to score. Empty for all, or for at most 2,000 of the training data.
  Ints indices{};
  /// "held-out" or "training".
  std::string split;
  /// What it was read from, so that the worst samples can be quoted.
  std::string path;
  std::string encoding{};
};

/// One pass with the weights as they are, which all ranks must make. `for_report` also fetches the
/// worst samples. The training is done by now, so a failure is only a note.
report::Assessment assess(const fine_tune::Tuner& tuner, const ScoredData& scored,
                          std::int64_t batch_size, bool for_report, const Observer& observer);

/// Gives each mistake a name, and its photo or its text.
void show_mistakes(const ScoredData& scored, report::Assessment& assessment);

}  // namespace oarlock::job

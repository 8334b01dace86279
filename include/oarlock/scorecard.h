#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

/// How good a model is on some data, beside a baseline that ignores its inputs.
struct Scorecard {
  struct Score {
    /// accuracy, macro_f1, micro_f1, entity_f1, rmse, mae, r2, recall_at_1 or mrr.
    std::string name;
    double value = 0;
    double baseline = 0;
    /// The label that it is about, where there are several amounts.
    std::string label{};
  };
  /// A class, one label of several that a sample may have, or a type of entity.
  struct Class {
    std::string name;
    /// How often it is the right answer.
    std::int64_t support = 0;
    double precision = 0;
    double recall = 0;
    double f1 = 0;
  };

  /// Which data: "held-out", "training", or "" for all that an evaluation was given.
  std::string split{};
  std::int64_t samples = 0;
  /// What the baseline answers, such as "always 'no'".
  std::string baseline{};
  /// The one to judge by comes first. Empty if the task has no score.
  std::vector<Score> scores{};
  /// Those that occur, as the right answer or as the model's.
  std::vector<Class> classes{};
};

/// A table for people to read.
std::string to_string(const Scorecard& card);
/// One line, without its line break. A score that is undefined is null.
std::string to_json(const Scorecard& card);

}  // namespace oarlock

OARLOCK_API_END

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "oarlock/model.h"
#include "report/assessment.h"
#include "report/curves.h"

/// The HTML report of a training run.
namespace oarlock::report {

/// All that the report's sections draw on.
struct TrainingRun {
  std::string title;
  FitResult result;
  const Curves& curves;
  /// It has a checkpoint to go on from.
  bool resumable = false;
  /// Of the final weights. It is empty for a run that has no score.
  Assessment assessment{};
  /// If the run went back to the weights of its best epoch: that epoch, or 0 for those it began
  /// with.
  std::optional<std::int64_t> kept_epoch{};
};

/// Such as "lenet on mnist", from two paths.
std::string title_for(const std::string& model, const std::string& data);

/// To call before training. Refuses a path that cannot be written, or where a file of another kind
/// would be replaced.
void expect_report_path(const std::string& path);

/// Returns the file that it wrote. That is not `path` if the run is unfinished and would replace
/// the report of another.
std::string write_report(const std::string& path, const TrainingRun& run);

}  // namespace oarlock::report

#pragma once

#include "report/html.h"
#include "report/training_report.h"

/// The report's sections, which page.cpp lists in order under their headings. One that has nothing
/// to show returns nothing, and is left out.
namespace oarlock::report {

/// The scores beside the baseline's, and those of each class.
Html score_section(const TrainingRun& run);
Html confusion_section(const TrainingRun& run);
/// The errors of predicted amounts.
Html residual_section(const TrainingRun& run);
/// The samples that the model got most wrong.
Html mistake_section(const TrainingRun& run);
/// The best epoch, and the curves of the loss, the metrics and the rate.
Html training_section(const TrainingRun& run);
/// The arena, and how much of it is alive during each kernel.
Html memory_section(const TrainingRun& run);
/// What each pass rewrote, and what it declined.
Html pass_section(const TrainingRun& run);

}  // namespace oarlock::report

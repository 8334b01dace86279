#pragma once

#include <string>
#include <string_view>

#include "report/training_report.h"

namespace oarlock::report {

/// One page that needs no other file and no script.
std::string page_of(const TrainingRun& run);

// These two recognise such a page by the beginning of its file.
bool is_page(std::string_view head);
bool is_unfinished_page(std::string_view head);

}  // namespace oarlock::report

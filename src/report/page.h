#pragma once

#include <string>
#include <string_view>

#include "report/training_report.h"

namespace oarlock::report {

inline constexpr const char* kDoctype = "<!doctype html>";

/// One page that needs no other file and no script.
std::string page_of(const TrainingRun& run);

/// Whether a file that begins so is the page of an unfinished run.
bool is_unfinished_page(std::string_view head);

}  // namespace oarlock::report

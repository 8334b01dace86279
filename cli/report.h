#pragma once

#include <string>

#include "curves.h"
#include "oarlock/report.h"

namespace oarlock::cli {

/// One page that needs no other file and no script.
std::string html_report(const std::string& title, const std::string& subtitle, const Curves& curves,
                        const CompileReport& compiled);

}  // namespace oarlock::cli

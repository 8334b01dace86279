#pragma once

#include <string>
#include <vector>

#include "oarlock/scorecard.h"

/// The words of a scorecard, which the terminal and the page share.
namespace oarlock::report {

/// Such as "178 held-out samples".
std::string describe_data(const Scorecard& card);
/// Such as "macro F1", or "RMSE of price".
std::string title_of(const Scorecard::Score& score);
/// The value or the baseline of that score, as a percentage if it is a share.
std::string shown(const Scorecard::Score& score, double value);

/// All classes in their order, or else the `most` with the lowest F1.
std::vector<Scorecard::Class> classes_to_show(const Scorecard& card, std::size_t most);

}  // namespace oarlock::report

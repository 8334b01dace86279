#pragma once

#include <string>
#include <string_view>

#include "data/table/cells.h"

namespace oarlock::io {

/// Ends the notation of a column whose training data had years of two digits.
inline constexpr std::string_view kShortYears = "+yy";

/// A year from 50 to 68 would be read as lying decades ahead, but is more likely that of a birth.
bool has_doubtful_century(const Date& date);

/// Finds out from all dates of a column how they are written.
class DateSurvey {
 public:
  void add(const Date& date);

  bool has_short_years() const { return has_short_years_; }
  /// What the dates leave open, such as "whether the day or the month comes first", or "".
  std::string doubt() const;
  /// "dmy" or "mdy", or "" if the order makes no difference; and then maybe `kShortYears`.
  std::string notation() const;

 private:
  bool order_matters_ = false;
  bool day_first_ = false;
  bool month_first_ = false;
  bool has_short_years_ = false;
  bool may_start_with_year_ = true;
  bool must_start_with_year_ = false;
  bool has_doubtful_century_ = false;
};

}  // namespace oarlock::io

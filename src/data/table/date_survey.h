#pragma once

#include <bitset>
#include <string>

#include "data/table/cells.h"

namespace oarlock::io {

/// Finds out from all dates of a column how they are written.
class DateSurvey {
 public:
  void add(const Date& date);

  /// What the dates leave open, such as "whether the day or the month comes first", or "".
  std::string doubt() const;
  /// "dmy" or "mdy", or "" if it makes no difference.
  std::string order() const;

 private:
  bool order_matters_ = false;
  bool day_first_ = false;
  bool month_first_ = false;
  bool may_start_with_year_ = true;
  bool must_start_with_year_ = false;
  /// The numbers at the two ends of dates with a year of two digits.
  std::bitset<100> firsts_;
  std::bitset<100> lasts_;
};

}  // namespace oarlock::io

#include "data/table/date_survey.h"

namespace oarlock::io {

bool has_doubtful_century(const Date& date) {
  return date.short_year >= 50 && date.short_year < 69;
}

void DateSurvey::add(const Date& date) {
  if (date.short_year) {
    has_short_years_ = true;
    may_start_with_year_ &= date.may_start_with_year;
    must_start_with_year_ |= !date.day_first && !date.month_first;
    has_doubtful_century_ |= has_doubtful_century(date);
  }
  if (date.day_first == date.month_first) return;
  order_matters_ = true;
  day_first_ |= !date.month_first || date.dotted;
  month_first_ |= !date.day_first;
}

std::string DateSurvey::doubt() const {
  if (must_start_with_year_ || (has_short_years_ && may_start_with_year_)) {
    return "which of their numbers is the year";
  }
  if (has_doubtful_century_) return "their century";
  if (order_matters_ && day_first_ == month_first_)
    return "whether the day or the month comes first";
  return "";
}

std::string DateSurvey::notation() const {
  std::string order;
  if (order_matters_) order = day_first_ ? "dmy" : "mdy";
  return has_short_years_ ? order.append(kShortYears) : order;
}

}  // namespace oarlock::io

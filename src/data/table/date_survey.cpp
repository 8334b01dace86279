#include "data/table/date_survey.h"

namespace oarlock::io {

void DateSurvey::add(const Date& date) {
  if (date.short_ends) {
    firsts_.set(date.short_ends->first % firsts_.size());
    lasts_.set(date.short_ends->second);
    may_start_with_year_ &= date.may_start_with_year;
    must_start_with_year_ |= !date.day_first && !date.month_first;
  }
  if (date.day_first == date.month_first) return;
  order_matters_ = true;
  day_first_ |= !date.month_first || date.dotted;
  month_first_ |= !date.day_first;
}

std::string DateSurvey::doubt() const {
  // 24/12/20 may start with its year. It is taken to end with it only if that end varies less.
  const bool year_is_open =
      lasts_.any() && may_start_with_year_ && lasts_.count() >= firsts_.count();
  if (must_start_with_year_ || year_is_open) return "which of their numbers is the year";
  // Such years would be read as lying decades ahead, but are more likely those of births.
  for (std::size_t year = 50; year < 69; ++year) {
    if (lasts_[year]) return "their century";
  }
  return order_matters_ && day_first_ == month_first_ ? "whether the day or the month comes first"
                                                      : "";
}

std::string DateSurvey::order() const {
  if (!order_matters_) return "";
  return day_first_ ? "dmy" : "mdy";
}

}  // namespace oarlock::io

#include "report/scorer.h"

#include <algorithm>

namespace oarlock::report {
namespace {

constexpr std::size_t kMostMistakes = 12;

double share(std::int64_t part, std::int64_t whole) {
  return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
}

}  // namespace

bool Scorer::is_among_worst(double error) const {
  return mistakes_.size() < kMostMistakes || error > mistakes_.back().error;
}

void Scorer::add_mistake(Mistake mistake) {
  const auto place =
      std::ranges::upper_bound(mistakes_, mistake.error, std::greater(), &Mistake::error);
  mistakes_.insert(place, std::move(mistake));
  if (mistakes_.size() > kMostMistakes) mistakes_.pop_back();
}

Tally& Tally::operator+=(const Tally& other) {
  labelled += other.labelled;
  answered += other.answered;
  right += other.right;
  return *this;
}

double Tally::f1() const { return share(2 * right, labelled + answered); }

Scorecard::Class Tally::row(const std::string& name) const {
  return {name, labelled, share(right, answered), share(right, labelled), f1()};
}

double macro_f1(const std::vector<Tally>& classes) {
  double sum = 0;
  double count = 0;
  for (const Tally& tally : classes) {
    sum += tally.f1();
    count += tally.labelled + tally.answered > 0 ? 1 : 0;
  }
  return count > 0 ? sum / count : 0;
}

double micro_f1(const std::vector<Tally>& classes) {
  Tally all;
  for (const Tally& tally : classes) all += tally;
  return all.f1();
}

std::string name_of_class(const std::vector<std::string>& names, std::int64_t number) {
  return number < std::ssize(names) ? names[number] : std::to_string(number);
}

}  // namespace oarlock::report

#include "report/curves.h"

#include <cstring>

#include "oarlock/model.h"

namespace oarlock::report {
namespace {

constexpr std::size_t kMostSums = 1024;
constexpr const char* kEval = "eval ";

}  // namespace

std::string shown_name(const std::string& result) { return result == "acc" ? "accuracy" : result; }

void Curves::add(const std::string& name, std::int64_t update, double value) {
  std::vector<Sum>& sums = series_[name];
  const Sum point{static_cast<double>(update), value, 1};
  if (!sums.empty() && sums.back().count < sums.front().count) {
    sums.back() = sums.back() + point;
    return;
  }
  if (sums.size() == kMostSums) {
    for (std::size_t i = 0; i < kMostSums / 2; ++i) sums[i] = sums[2 * i] + sums[2 * i + 1];
    sums.resize(kMostSums / 2);
  }
  sums.push_back(point);
}

void Curves::record(callbacks::Event event, const callbacks::Run& now, const Logs& logs) {
  if (event == callbacks::Event::train_batch_end && now.batch_size > plan_samples_) {
    plan_ = now.model->train_report();
    plan_samples_ = now.batch_size;
  }
  if (event == callbacks::Event::train_batch_end && now.update) {
    add("train loss", now.updates, now.update->loss);
    add("rate", now.updates, now.update->learning_rate);
  } else if (event == callbacks::Event::eval_end) {
    add("epoch", now.updates, static_cast<double>(now.epoch + 1));
    for (const auto& [name, value] : logs) add(kEval + shown_name(name), now.updates, value);
  }
}

StateDict Curves::state_dict() const {
  StateDict values;
  for (const auto& [name, sums] : series_) {
    std::vector<double> numbers;
    for (const Sum& sum : sums) numbers.insert(numbers.end(), {sum.x, sum.y, sum.count});
    values[name] = Tensor({std::ssize(sums), 3}, numbers);
  }
  return values;
}

void Curves::set_state_dict(const StateDict& values) {
  series_.clear();
  for (const auto& [name, numbers] : values) {
    for (std::int64_t i = 0; i + 2 < numbers.size(); i += 3)
      series_[name].push_back({numbers.at(i), numbers.at(i + 1), numbers.at(i + 2)});
  }
}

Points Curves::series(const std::string& name) const {
  if (!series_.contains(name)) return {};
  Points means;
  for (const Sum& sum : series_.at(name)) means.push_back({sum.x / sum.count, sum.y / sum.count});
  return means;
}

std::map<std::string, Points> Curves::evaluation() const {
  std::map<std::string, Points> results;
  for (const auto& [name, sums] : series_) {
    if (name.starts_with(kEval)) results[name.substr(std::strlen(kEval))] = series(name);
  }
  return results;
}

}  // namespace oarlock::report

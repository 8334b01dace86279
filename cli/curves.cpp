#include "curves.h"

namespace oarlock::cli {
namespace {

constexpr std::size_t kMostSums = 1024;

}  // namespace

void Curves::add(const std::string& name, double value) {
  std::vector<Sum>& sums = series_[name];
  const Sum point{static_cast<double>(run().updates), value, 1};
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

void Curves::on_train_batch_end(std::int64_t, const Logs&) {
  if (!run().update) return;
  add("train loss", run().update->loss);
  add("rate", run().update->learning_rate);
}

void Curves::on_eval_end(const Logs& logs) {
  for (const auto& [name, value] : logs)
    add(name == "acc" ? "eval accuracy" : "eval " + name, value);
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

}  // namespace oarlock::cli

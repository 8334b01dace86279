#include "train/metric_list.h"

#include <set>
#include <utility>

#include "base/error.h"
#include "train/state_parts.h"

namespace oarlock::train {
namespace {

std::string prefix_of(const metric::Metric& metric) {
  const std::vector<std::string> names = metric.names();
  return (names.empty() ? "" : names.front()) + ".";
}

}  // namespace

std::vector<std::string> MetricList::log_names() const {
  std::vector<std::string> all = {"loss"};
  for (const auto& metric : metrics_) {
    const std::vector<std::string> names = metric->names();
    all.insert(all.end(), names.begin(), names.end());
  }
  return all;
}

void MetricList::expect_distinct_names() const {
  std::set<std::string> seen;
  for (const std::string& name : log_names()) {
    if (!seen.insert(name).second) fail("two results are called '{}': name the metric", name);
  }
}

void MetricList::reset() const {
  for (const auto& metric : metrics_) metric->reset();
}

void MetricList::update(const ModelProgram& program, const std::vector<Tensor>& results) const {
  auto next = results.begin() + program.loss_fetch_count();
  for (std::size_t i = 0; i < program.metric_arguments.size(); ++i) {
    const auto first = std::exchange(next, next + std::ssize(program.metric_arguments[i]));
    metrics_[i]->update({first, next});
  }
}

Logs MetricList::logs() const {
  Logs logs;
  for (const auto& metric : metrics_) {
    const std::vector<std::string> names = metric->names();
    const std::vector<double> values = metric->accumulate();
    if (names.size() != values.size()) {
      fail("a metric has {} names, but {} values", names.size(), values.size());
    }
    for (std::size_t i = 0; i < names.size(); ++i) logs[names[i]] = values[i];
  }
  return logs;
}

StateDict MetricList::state_dict() const {
  StateDict values;
  for (const auto& metric : metrics_) add_under(values, prefix_of(*metric), metric->state_dict());
  return values;
}

void MetricList::set_state_dict(const StateDict& values) const {
  reset();
  for (const auto& metric : metrics_) {
    const StateDict own = part_under(values, prefix_of(*metric));
    if (!own.empty()) metric->set_state_dict(own);
  }
}

}  // namespace oarlock::train

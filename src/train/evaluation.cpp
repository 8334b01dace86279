#include "train/evaluation.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "train/attachment.h"
#include "train/ranks.h"
#include "train/state_parts.h"

namespace oarlock::train {
namespace {

using callbacks::Event;

std::string metric_prefix(const metric::Metric& metric) {
  const std::vector<std::string> names = metric.names();
  return (names.empty() ? "" : names.front()) + ".";
}

}  // namespace

void LossTotal::add(const LossValues& losses, std::int64_t samples) {
  sums_.resize(losses.size());
  weights_.resize(losses.size());
  for (std::size_t i = 0; i < losses.size(); ++i) {
    const auto& [value, weight] = losses[i];
    // A mean over no labels may be NaN, and counts for nothing.
    if (weight == 0) continue;
    sums_[i] += value * weight.value_or(1);
    weights_[i] = weight ? weights_[i] + *weight : -1;
  }
  samples_ += static_cast<double>(samples);
}

double LossTotal::total(double divisor_of_sums) const {
  double sum = 0;
  for (std::size_t i = 0; i < sums_.size(); ++i) {
    if (weights_[i] != 0) sum += sums_[i] / (weights_[i] < 0 ? divisor_of_sums : weights_[i]);
  }
  return sum;
}

StateDict LossTotal::state_dict() const {
  return {{"sums", Tensor({std::ssize(sums_)}, sums_)},
          {"weights", Tensor({std::ssize(weights_)}, weights_)},
          {"samples", number_tensor(samples_)}};
}

void LossTotal::set_state_dict(const StateDict& values) {
  samples_ = number_at(values, "samples");
  sums_ = tensor_at(values, "sums").to_vector<double>();
  weights_ = tensor_at(values, "weights").to_vector<double>();
  weights_.resize(sums_.size());
}

bool has_kind(const Callbacks& list, const std::string& kind) {
  return std::ranges::any_of(list, [&](const auto& item) { return item->kind() == kind; });
}

void expect_positive(const char* what, std::int64_t value) {
  if (value < 1) fail("{} must be positive, not {}", what, value);
}

Audience::Audience(Callbacks list, const callbacks::Run& run) : list_(std::move(list)), run_(run) {
  if (run.verbose != 0 && !has_kind(list_, "ProgBarLogger")) {
    list_.insert(list_.begin(), callbacks::ProgBarLogger(run.log_freq, run.verbose));
  }
  earlier_runs_.reserve(list_.size());
  for (const auto& callback : list_)
    earlier_runs_.push_back(callbacks::Attachment::exchange(*callback, &run_));
}

Audience::~Audience() {
  for (std::size_t i = list_.size(); i-- > 0;)
    callbacks::Attachment::exchange(*list_[i], earlier_runs_[i]);
}

void Audience::tell(Event event, std::int64_t index, const Logs& logs) const {
  for (const auto& callback : list_) callback->on(event, index, logs);
}

std::vector<std::string> Audience::prefixes() const {
  std::vector<std::string> result;
  result.reserve(list_.size());
  std::map<std::string, int> seen;
  for (const auto& callback : list_) {
    const std::string kind = callback->kind();
    result.push_back(fmt::format("{}.{}.", kind, seen[kind]++));
  }
  return result;
}

StateDict Audience::state_dict() const {
  StateDict values;
  const std::vector<std::string> names = prefixes();
  for (std::size_t i = 0; i < list_.size(); ++i)
    add_under(values, names[i], list_[i]->state_dict());
  return values;
}

void Audience::set_state_dict(const StateDict& values) const {
  const std::vector<std::string> names = prefixes();
  for (std::size_t i = 0; i < list_.size(); ++i) {
    const StateDict own = part_under(values, names[i]);
    if (!own.empty()) list_[i]->set_state_dict(own);
  }
}

StateDict metric_state(const Session& session) {
  StateDict values;
  for (const auto& metric : session.blueprint().prepared.metrics) {
    add_under(values, metric_prefix(*metric), metric->state_dict());
  }
  return values;
}

void set_metric_state(const Session& session, const StateDict& values) {
  session.reset_metrics();
  for (const auto& metric : session.blueprint().prepared.metrics) {
    const StateDict own = part_under(values, metric_prefix(*metric));
    if (!own.empty()) metric->set_state_dict(own);
  }
}

std::optional<Logs> evaluate(Session& session, const Feeder& feeder, Audience& audience,
                             bool interruptible) {
  audience.tell(Event::eval_begin);
  session.take_first_ranks_state();
  session.reset_metrics();
  LossTotal total;
  Logs logs;
  Epoch epoch = feeder.epoch(0);
  for (std::int64_t step = 0; step < audience.run().eval_steps; ++step) {
    if (interruptible && sum_over_ranks(session.interrupt_wanted ? 1 : 0) > 0) return std::nullopt;
    const Batch batch = session.split(epoch.next(), true);
    audience.tell(Event::eval_batch_begin, step, logs);
    audience.run().batch_size = 0;
    for (const auto& [losses, samples] : session.evaluate_on_all_ranks(batch)) {
      total.add(losses, samples);
      audience.run().batch_size += samples;
    }
    logs = session.metric_logs();
    if (!total.empty()) logs["loss"] = total.mean();
    audience.tell(Event::eval_batch_end, step, logs);
  }
  if (audience.run().epochs > 0 && !std::isfinite(total.mean())) {
    fail("the loss is {} in the evaluation after epoch {}. {}",
         std::isnan(total.mean()) ? "NaN" : "infinite", audience.run().epoch + 1, kAdvice);
  }
  audience.tell(Event::eval_end, 0, logs);
  return logs;
}

std::vector<std::vector<Tensor>> predict(Session& session, const Feeder& feeder,
                                         Audience& audience) {
  audience.tell(Event::predict_begin);
  session.take_first_ranks_state();
  std::vector<std::vector<Tensor>> outputs;
  Epoch epoch = feeder.epoch(0);
  for (std::int64_t step = 0; step < epoch.steps(); ++step) {
    const Batch batch = session.split(epoch.next(), false);
    audience.tell(Event::predict_batch_begin, step);
    for (const std::vector<Tensor>& results : session.predict_on_all_ranks(batch)) {
      outputs.resize(results.size());
      for (std::size_t i = 0; i < results.size(); ++i) outputs[i].push_back(results[i]);
    }
    audience.run().batch_size = sum_over_ranks(batch.samples());
    audience.tell(Event::predict_batch_end, step);
  }
  audience.tell(Event::predict_end);
  return outputs;
}

}  // namespace oarlock::train

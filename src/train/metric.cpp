#include "oarlock/metric.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/ints.h"
#include "ir/builder.h"
#include "oarlock/ops.h"
#include "ops/movement.h"
#include "train/class_axis.h"

namespace oarlock::metric {
namespace {

constexpr std::int64_t kMostThresholds = 1 << 24;
constexpr double kUnranked = 1 << 30;

double share(double part, double whole) { return whole > 0 ? part / whole : 0; }

void expect_pair(const std::string& name, const Variables& outputs, const Variables& labels) {
  if (outputs.empty() || labels.empty()) fail("the metric '{}' needs an output and a label", name);
}

std::vector<std::string> accuracy_names(const Ints& topk, const std::string& name) {
  if (topk.empty() || std::ranges::min(topk) < 1) {
    fail("Accuracy: topk must be positive numbers, not {}", to_string(topk));
  }
  if (topk.size() == 1) return {name};
  std::vector<std::string> names;
  for (const std::int64_t k : topk) names.push_back(fmt::format("{}_top{}", name, k));
  return names;
}

/// Whether the labels have the shape of the scores without this axis, or with a size of 1 there.
bool fits_classes_at(const Variable& scores, const Variable& labels, std::int64_t axis) {
  Shape positions = scores.shape();
  positions[axis] = 1;
  if (labels.rank() != scores.rank()) positions.erase(positions.begin() + axis);
  return std::ranges::equal(labels.shape(), positions, [](const Dim& given, const Dim& wanted) {
    return given == wanted || (given != 1 && wanted != 1 && !(given - wanted).is_known());
  });
}

}  // namespace

Variables Metric::compute(const Variables& outputs, const Variables& labels) const {
  Variables all = outputs;
  all.insert(all.end(), labels.begin(), labels.end());
  return all;
}

Counting::Counting(std::vector<std::string> names, std::int64_t counters)
    : names_(std::move(names)), counts_(counters) {}

void Counting::reset() { std::ranges::fill(counts_, 0); }

StateDict Counting::state_dict() const {
  return {{"counts", Tensor({std::ssize(counts_)}, counts_)}};
}

void Counting::set_state_dict(const StateDict& values) {
  const auto found = values.find("counts");
  if (found == values.end() || found->second.size() != std::ssize(counts_)) {
    fail("the state for the metric '{}' is that of another metric", names_.front());
  }
  counts_ = found->second.converted(int64).to_vector<std::int64_t>();
}

Accuracy::Accuracy(const Ints& topk, const std::string& name)
    : Counting(accuracy_names(topk, name), std::ssize(topk) + 1), topk_(topk) {}

Variables Accuracy::compute(const Variables& outputs, const Variables& labels) const {
  expect_pair(names().front(), outputs, labels);
  Variable scores = outputs.front();
  Variable label = labels.front();
  if (scores.rank() < 2 || (scores.rank() == 2 && scores.dim(1) == 1)) {
    ir::refuse("Accuracy", {scores, label}, "it needs a score for each of at least two classes");
  }
  const std::optional<std::int64_t> told = train::class_axis_of_loss(scores);
  const std::int64_t last = scores.rank() - 1;
  const Ints candidates = {told.value_or(last), last, 1};
  const auto fitting = std::ranges::find_if(
      candidates, [&](std::int64_t axis) { return fits_classes_at(scores, label, axis); });
  const std::int64_t axis = fitting != candidates.end() ? *fitting : candidates.front();
  if (fitting == candidates.end()) {
    if (label.rank() != scores.rank()) {
      ir::refuse("Accuracy", {scores, label}, "the labels need the scores' shape without classes");
    }
    label = argmax(ops::expand_to(label, scores.shape()), axis);
  }
  if (label.rank() == scores.rank()) label = squeeze(label, {axis});
  scores = move_axis(scores, axis, -1);
  label = unsqueeze(cast(label, int64), {-1});

  const Variable own = take_along_axis(scores, maximum(label, 0), -1);
  const Variable behind = where(arange(scores.dim(-1)) < label, scores < own, scores <= own);
  const Variable above = sum(cast(logical_not(behind), float32), {-1}, true);
  // Scores with a NaN among them have no order, so they are wrong for every k.
  const Variable ordered = all(scores <= std::numeric_limits<double>::infinity(), {-1}, true);
  const Variable rank = cast(where(ordered, above, kUnranked), int64);
  return {squeeze(where(label < 0, -1, rank), {-1})};
}

void Accuracy::update(const std::vector<Tensor>& computed) {
  if (computed.size() != 1) fail("Accuracy: update takes the one result of compute");
  const Tensor ranks = computed.front().converted(int64);
  for (const std::int64_t rank : ranks.span<const std::int64_t>()) {
    if (rank < 0) continue;
    ++counts().back();
    for (std::size_t i = 0; i < topk_.size(); ++i) counts()[i] += rank < topk_[i] ? 1 : 0;
  }
}

std::vector<double> Accuracy::accumulate() const {
  std::vector<double> shares;
  shares.reserve(topk_.size());
  for (std::size_t i = 0; i < topk_.size(); ++i) {
    shares.push_back(share(static_cast<double>(counts()[i]), static_cast<double>(counts().back())));
  }
  return shares;
}

Binary::Binary(const std::string& name, std::int64_t buckets) : Counting({name}, 2 * buckets) {}

Variables Binary::compute(const Variables& outputs, const Variables& labels) const {
  expect_pair(names().front(), outputs, labels);
  return {outputs.front(), labels.front()};
}

void Binary::update(const std::vector<Tensor>& computed) {
  const std::string name = names().front();
  if (computed.size() != 2) fail("'{}': update takes probabilities and labels", name);
  const Tensor& scores = computed[0];
  const Tensor& labels = computed[1];
  const bool pairs = scores.size() != labels.size() && scores.shape().size() > 1 &&
                     scores.shape().back() == 2 && scores.size() == 2 * labels.size();
  if (!pairs && scores.size() != labels.size()) {
    fail("'{}' needs one or two probabilities for each label, but has {} for {}", name,
         to_string(scores.shape()), to_string(labels.shape()));
  }
  for (std::int64_t i = 0; i < labels.size(); ++i) {
    const double score = scores.at(pairs ? 2 * i + 1 : i);
    const double label = labels.at(i);
    if (label != 0 && label != 1) fail("'{}' needs labels of 0 or 1, not {}", name, label);
    if (std::isnan(score)) {
      fail("'{}' has a score that is NaN, which has no class: check the data and the weights",
           name);
    }
    if (!(score >= 0 && score <= 1)) {
      fail("'{}' needs probabilities, not {}: apply a sigmoid or a softmax to logits", name, score);
    }
    // A probability that equals a threshold counts as below it.
    const double bucket = std::max(std::ceil(score * static_cast<double>(buckets())) - 1, 0.0);
    ++counts()[static_cast<std::size_t>(2 * bucket + label)];
  }
}

double Binary::count(std::int64_t bucket, bool label) const {
  return static_cast<double>(counts()[2 * bucket + (label ? 1 : 0)]);
}

std::vector<double> Precision::accumulate() const {
  return {share(count(1, true), count(1, true) + count(1, false))};
}

std::vector<double> Recall::accumulate() const {
  return {share(count(1, true), count(1, true) + count(0, true))};
}

static std::int64_t buckets_between(std::int64_t thresholds) {
  if (thresholds < 1 || thresholds > kMostThresholds) {
    fail("Auc: num_thresholds must lie in [1, {}], not {}", kMostThresholds, thresholds);
  }
  return thresholds + 1;
}

Auc::Auc(std::int64_t num_thresholds, const std::string& name)
    : Binary(name, buckets_between(num_thresholds)) {}

std::vector<double> Auc::accumulate() const {
  // The share of pairs in which the positive sample scores higher; a tie counts as a half.
  double ordered = 0;
  double negatives = 0;
  double positives = 0;
  for (std::int64_t bucket = 0; bucket < buckets(); ++bucket) {
    ordered += count(bucket, true) * (negatives + count(bucket, false) / 2);
    negatives += count(bucket, false);
    positives += count(bucket, true);
  }
  return {share(ordered, negatives * positives)};
}

}  // namespace oarlock::metric

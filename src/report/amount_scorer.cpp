#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "oarlock/ops.h"
#include "report/scorer.h"

namespace oarlock::report {
namespace {

constexpr std::size_t kMostKept = 1 << 20;
constexpr std::size_t kMostDrawn = 1000;

/// The errors in one amount, or in all that a sample has.
class Errors {
 public:
  void add(double prediction, double label) {
    const double error = prediction - label;
    squared_ += error * error;
    absolute_ += std::abs(error);
    // Welford's update stays accurate where the mean is large beside the spread.
    const double step = label - mean_;
    mean_ += step / static_cast<double>(++count_);
    spread_ += step * (label - mean_);
    if (kept_.size() < kMostKept) return kept_.push_back({prediction, label});
    if (const std::uint64_t at = engine_() % count_; at < kMostKept)
      kept_[at] = {prediction, label};
  }

  double mean() const { return mean_; }
  double deviation() const { return std::sqrt(spread_ / static_cast<double>(count_)); }

  std::vector<Scorecard::Score> scores(const std::string& label) const {
    const auto count = static_cast<double>(count_);
    double from_mean = 0;
    for (const Pair& pair : kept_) from_mean += std::abs(pair.label - mean_);
    const bool varies = spread_ > 0;
    return {{"rmse", std::sqrt(squared_ / count), deviation(), label},
            {"mae", absolute_ / count, from_mean / static_cast<double>(kept_.size()), label},
            {"r2", varies ? 1 - squared_ / spread_ : NAN, varies ? 0 : NAN, label}};
  }

  Points residuals() const {
    const std::size_t count = std::min(kept_.size(), kMostDrawn);
    Points points;
    for (std::size_t i = 0; i < count; ++i) {
      const Pair& pair = kept_[i * kept_.size() / count];
      points.push_back({pair.prediction, pair.label - pair.prediction});
    }
    return points;
  }

 private:
  struct Pair {
    double prediction = 0;
    double label = 0;
  };

  std::uint64_t count_ = 0;
  double squared_ = 0;
  double absolute_ = 0;
  double mean_ = 0;
  double spread_ = 0;
  /// All pairs, or a uniform sample of them if there are more than a million.
  std::vector<Pair> kept_;
  std::mt19937_64 engine_;
};

class AmountScorer : public Scorer {
 public:
  explicit AmountScorer(std::vector<std::string> names) : names_(std::move(names)) {}

  Variables compute(const Variables& outputs, const Variables& labels) const override {
    return {outputs.front(), reshape(labels.front(), outputs.front().shape())};
  }

  void update(const std::vector<Tensor>& computed) override {
    if (computed[0].size() == 0) return;
    const Tensor predictions = computed[0].converted(float64);
    const Tensor labels = computed[1].converted(float64);
    const std::int64_t rows = predictions.shape().empty() ? 1 : predictions.shape().front();
    const std::size_t width = predictions.size() / rows;
    if (amounts_.empty()) amounts_.resize(width == names_.size() ? width : 1);
    for (std::int64_t row = 0; row < rows; ++row) {
      add_sample(predictions.span<const double>().subspan(row * width, width),
                 labels.span<const double>().subspan(row * width, width));
    }
  }

  Assessment assessment() const override {
    if (samples_ == 0) return {};
    const bool several = amounts_.size() > 1;
    Assessment result{.card = {.samples = samples_, .baseline = "always the mean"},
                      .mistakes = mistakes()};
    if (!several) result.card.baseline += fmt::format(", {:.6g}", amounts_.front().mean());
    for (std::size_t i = 0; i < amounts_.size(); ++i) {
      const std::string label = several ? names_[i] : "";
      for (const Scorecard::Score& score : amounts_[i].scores(label))
        result.card.scores.push_back(score);
      result.residuals.push_back({label, amounts_[i].residuals()});
    }
    return result;
  }

 private:
  void add_sample(std::span<const double> predictions, std::span<const double> labels) {
    double squared = 0;
    for (std::size_t i = 0; i < labels.size(); ++i) {
      amounts_[i % amounts_.size()].add(predictions[i], labels[i]);
      squared += std::pow(predictions[i] - labels[i], 2);
    }
    const std::int64_t sample = samples_++;
    const double rmse = std::sqrt(squared / static_cast<double>(labels.size()));
    if (!(rmse > 0) || !is_among_worst(rmse)) return;
    if (labels.size() > amounts_.size())
      return add_mistake({sample, rmse, "", fmt::format("RMSE {:.4g}", rmse)});
    add_mistake({sample, rmse, listed(labels), listed(predictions)});
  }

  static std::string listed(std::span<const double> values) {
    std::string text;
    for (const double value : values)
      text += fmt::format("{}{:.6g}", text.empty() ? "" : ", ", value);
    return text;
  }

  std::vector<std::string> names_;
  std::int64_t samples_ = 0;
  std::vector<Errors> amounts_;
};

}  // namespace

std::shared_ptr<Scorer> amount_scorer(std::vector<std::string> names) {
  return std::make_shared<AmountScorer>(std::move(names));
}

}  // namespace oarlock::report

#include <algorithm>
#include <cmath>

#include "oarlock/ops.h"
#include "report/scorer.h"

namespace oarlock::report {
namespace {

using LabelSet = std::vector<bool>;

class LabelSetScorer : public Scorer {
 public:
  explicit LabelSetScorer(std::vector<std::string> names) : names_(std::move(names)) {}

  Variables compute(const Variables& outputs, const Variables& labels) const override {
    return {cast(outputs.front(), float32),
            reshape(cast(labels.front(), float32), outputs.front().shape())};
  }

  void update(const std::vector<Tensor>& computed) override {
    const std::size_t width = computed[0].shape().back();
    labels_.resize(width);
    for (std::int64_t row = 0; row < computed[0].shape().front(); ++row) {
      add_sample(computed[0].span<const float>().subspan(row * width, width),
                 computed[1].span<const float>().subspan(row * width, width));
    }
  }

  Assessment assessment() const override {
    if (samples_ == 0) return {};
    const auto& [commonest, count] =
        *std::ranges::max_element(sets_, {}, [](const auto& entry) { return entry.second; });
    Scorecard card{.samples = samples_, .baseline = "always " + describe(commonest)};
    std::vector<Tally> baseline;
    for (std::int64_t i = 0; i < std::ssize(labels_); ++i) {
      const std::int64_t labelled = labels_[i].labelled;
      baseline.push_back(commonest[i] ? Tally{labelled, samples_, labelled} : Tally{labelled});
      if (labelled + labels_[i].answered > 0)
        card.classes.push_back(labels_[i].row(name_of_class(names_, i)));
    }
    const auto all = static_cast<double>(samples_);
    card.scores = {
        {"micro_f1", micro_f1(labels_), micro_f1(baseline)},
        {"macro_f1", macro_f1(labels_), macro_f1(baseline)},
        {"accuracy", static_cast<double>(right_) / all, static_cast<double>(count) / all}};
    return {.card = card, .mistakes = mistakes()};
  }

 private:
  void add_sample(std::span<const float> logits, std::span<const float> given) {
    LabelSet label(logits.size());
    LabelSet answer(logits.size());
    double error = 0;
    for (std::size_t i = 0; i < logits.size(); ++i) {
      label[i] = given[i] > 0.5;
      answer[i] = logits[i] > 0;
      labels_[i] += {label[i] ? 1 : 0, answer[i] ? 1 : 0, label[i] && answer[i] ? 1 : 0};
      if (label[i] != answer[i]) error += std::abs(logits[i]);
    }
    ++sets_[label];
    if (label == answer) {
      ++right_;
    } else if (is_among_worst(error)) {
      add_mistake({samples_, error, describe(label), describe(answer)});
    }
    ++samples_;
  }

  std::string describe(const LabelSet& set) const {
    std::string text;
    for (std::int64_t i = 0; i < std::ssize(set); ++i) {
      if (set[i]) text += (text.empty() ? "'" : ", '") + name_of_class(names_, i) + "'";
    }
    return text.empty() ? "no label" : text;
  }

  std::vector<std::string> names_;
  std::int64_t samples_ = 0;
  /// The samples whose labels are all right.
  std::int64_t right_ = 0;
  std::vector<Tally> labels_;
  /// How many samples have each set of labels.
  std::map<LabelSet, std::int64_t> sets_;
};

}  // namespace

std::shared_ptr<Scorer> label_set_scorer(std::vector<std::string> names) {
  return std::make_shared<LabelSetScorer>(std::move(names));
}

}  // namespace oarlock::report

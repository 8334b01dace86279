#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"
#include "report/entities.h"
#include "report/scorer.h"

namespace oarlock::report {
namespace {

class ClassScorer : public Scorer {
 public:
  ClassScorer(std::vector<std::string> names, ClassesLast arrange)
      : names_(std::move(names)), arrange_(std::move(arrange)), tags_(are_entity_tags(names_)) {}

  /// For each position: the label, the answer, and the log of the probability of each.
  Variables compute(const Variables& outputs, const Variables& labels) const override {
    const auto [logits, given] = arrange_(outputs.front(), labels.front());
    const Variable label = is_floating(given.dtype()) ? argmax(given, -1) : cast(given, int64);
    const Variable answer = argmax(logits, -1);
    const Variable logs = nn::functional::log_softmax(cast(logits, float32));
    const auto log_of = [&](const Variable& classes) {
      return take_along_axis(logs, unsqueeze(maximum(classes, 0), {-1}), -1);
    };
    return {label, answer, log_of(label), log_of(answer)};
  }

  void update(const std::vector<Tensor>& computed) override {
    const std::int64_t rows = computed[0].shape().front();
    has_positions_ = computed[0].size() > rows || (computed[0].shape().size() > 1 && tags_);
    for (std::int64_t row = 0; row < rows; ++row)
      add_sample(computed, row, computed[0].size() / rows);
  }

  Assessment assessment() const override {
    Assessment result{
        .card = {.samples = samples_}, .confusion = confusions_, .mistakes = mistakes()};
    Tally all;
    for (std::int64_t i = 0; i < std::ssize(classes_); ++i) {
      const Tally& tally = classes_[i];
      all += tally;
      result.class_names.push_back(name_of_class(names_, i));
      if (tally.right > 0) result.confusion[{i, i}] = tally.right;
      if (tally.labelled + tally.answered > 0)
        result.card.classes.push_back(tally.row(result.class_names.back()));
    }
    if (all.labelled == 0) return {};
    const auto commonest =
        std::ranges::max_element(classes_, {}, &Tally::labelled) - classes_.begin();
    std::vector<Tally> baseline;
    for (const Tally& tally : classes_) baseline.push_back({.labelled = tally.labelled});
    baseline[commonest].answered = all.labelled;
    baseline[commonest].right = classes_[commonest].labelled;

    Scorecard& card = result.card;
    card.baseline = fmt::format("always '{}'", result.class_names[commonest]);
    // With one answer for each label, the micro F1 is the accuracy.
    card.scores = {{"accuracy", micro_f1(classes_), micro_f1(baseline)},
                   {"macro_f1", macro_f1(classes_), macro_f1(baseline)}};
    if (!entities_.empty()) score_entities(commonest, card);
    return result;
  }

 private:
  void add_sample(const std::vector<Tensor>& computed, std::int64_t row, std::int64_t positions) {
    const auto labels = computed[0].span<const std::int64_t>();
    const auto answers = computed[1].span<const std::int64_t>();
    Ints counted_labels;
    Ints counted_answers;
    double loss = 0;
    std::int64_t wrong = 0;
    for (std::int64_t at = row * positions; at < (row + 1) * positions; ++at) {
      if (labels[at] < 0) continue;
      count(labels[at], answers[at]);
      counted_labels.push_back(labels[at]);
      counted_answers.push_back(answers[at]);
      loss -= computed[2].span<const float>()[at];
      wrong += labels[at] == answers[at] ? 0 : 1;
    }
    if (tags_ && has_positions_) tally_sentence(counted_labels, counted_answers);
    const std::int64_t sample = samples_++;
    if (wrong == 0 || !is_among_worst(loss)) return;
    if (has_positions_) {
      return add_mistake(
          {sample, loss, "", fmt::format("{} of {} wrong", wrong, counted_labels.size())});
    }
    add_mistake({sample, loss, name_of_class(names_, labels[row]),
                 fmt::format("{} ({:.0f}%)", name_of_class(names_, answers[row]),
                             100 * std::exp(computed[3].at(row)))});
  }

  void count(std::int64_t label, std::int64_t answer) {
    classes_.resize(std::max({std::ssize(classes_), label + 1, answer + 1}));
    ++classes_[label].labelled;
    ++classes_[answer].answered;
    ++(label == answer ? classes_[label].right : confusions_[{label, answer}]);
  }

  void tally_sentence(const Ints& labels, const Ints& answers) {
    tally_entities(names_, labels, answers, entities_);
    // Which tag is the commonest is known only at the end.
    for (std::int64_t tag = 0; tag < std::ssize(names_); ++tag)
      tally_entities(names_, labels, Ints(labels.size(), tag), entities_of_constant_[tag]);
  }

  void score_entities(std::int64_t commonest, Scorecard& card) const {
    std::vector<Tally> types;
    std::vector<Tally> baseline;
    card.classes.clear();
    for (const auto& [type, tally] : entities_) {
      card.classes.push_back(tally.row(type));
      types.push_back(tally);
    }
    if (entities_of_constant_.contains(commonest)) {
      for (const auto& [type, tally] : entities_of_constant_.at(commonest))
        baseline.push_back(tally);
    }
    card.scores = {{"entity_f1", micro_f1(types), micro_f1(baseline)}, card.scores.front()};
  }

  std::vector<std::string> names_;
  ClassesLast arrange_;
  bool tags_;
  /// A sample has a label for each of several tokens or pixels.
  bool has_positions_ = false;
  std::int64_t samples_ = 0;
  std::vector<Tally> classes_;
  /// Of the wrong answers only, which keeps it small with many classes.
  std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t> confusions_;
  std::map<std::string, Tally> entities_;
  /// The same for a model that always gives one tag.
  std::map<std::int64_t, std::map<std::string, Tally>> entities_of_constant_;
};

}  // namespace

std::shared_ptr<Scorer> class_scorer(std::vector<std::string> names, ClassesLast arrange) {
  return std::make_shared<ClassScorer>(std::move(names), std::move(arrange));
}

}  // namespace oarlock::report

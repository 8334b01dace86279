#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "oarlock/metric.h"
#include "report/assessment.h"

namespace oarlock::report {

/// Scores one evaluation. As a metric it gets the batches of all ranks, in the order of the
/// samples, but it adds nothing to the logs.
///
/// The baseline is the commonest label, or the mean, of the same samples.
class Scorer : public metric::Metric {
 public:
  std::vector<std::string> names() const override { return {}; }
  std::vector<double> accumulate() const override { return {}; }
  void reset() override {}
  virtual Assessment assessment() const = 0;

 protected:
  /// Whether a mistake of this size is among the worst so far.
  bool is_among_worst(double error) const;
  void add_mistake(Mistake mistake);
  const std::vector<Mistake>& mistakes() const { return mistakes_; }

 private:
  std::vector<Mistake> mistakes_;
};

/// Counts the answers about one class.
struct Tally {
  /// How often it is the label, the model's answer, and both.
  std::int64_t labelled = 0;
  std::int64_t answered = 0;
  std::int64_t right = 0;

  Tally& operator+=(const Tally& other);
  /// 0 if the class is never labelled or answered.
  double f1() const;
  Scorecard::Class row(const std::string& name) const;
};

/// The mean F1 of the classes that are labelled or answered at all.
double macro_f1(const std::vector<Tally>& classes);
double micro_f1(const std::vector<Tally>& classes);

/// From an output and a label, gives logits with the classes last, and the label's class numbers or
/// probabilities.
using ClassesLast = std::function<std::pair<Variable, Variable>(const Variable&, const Variable&)>;

/// One class for each sample, or for each of its positions. Negative labels are skipped. If the
/// classes are tags such as B-PER and O, it scores whole entities.
std::shared_ptr<Scorer> class_scorer(std::vector<std::string> names, ClassesLast arrange);
/// Any number of labels for each sample, from logits [N, K].
std::shared_ptr<Scorer> label_set_scorer(std::vector<std::string> names);
/// Amounts. If there is a name for each of several, each has scores of its own.
std::shared_ptr<Scorer> amount_scorer(std::vector<std::string> names);
/// How often a text finds its own partner, from embeddings [N, 2, D] and labels [N, 2] that are
/// equal for equal texts.
std::shared_ptr<Scorer> pair_scorer();

/// `names[number]`, or else the number itself.
std::string name_of_class(const std::vector<std::string>& names, std::int64_t number);

}  // namespace oarlock::report

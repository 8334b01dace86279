#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "oarlock/state_dict.h"
#include "oarlock/tensor.h"
#include "oarlock/variable.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock::metric {

/// A measure over many batches. `compute` does its heavy part inside the program, so that only
/// small results come out to `update`.
class Metric {
 public:
  virtual ~Metric() = default;

  /// One for each value of `accumulate`.
  virtual std::vector<std::string> names() const = 0;
  /// Adds the ops that make the arguments of `update`. By default: the outputs, then the labels.
  virtual Variables compute(const Variables& outputs, const Variables& labels) const;
  virtual void update(const std::vector<Tensor>& computed) = 0;
  /// The result over the batches since `reset`.
  virtual std::vector<double> accumulate() const = 0;
  virtual void reset() = 0;

  /// What it has gathered, for a run that resumes in the middle of an epoch.
  virtual StateDict state_dict() const { return {}; }
  virtual void set_state_dict(const StateDict& /*values*/) {}
};

/// A metric that only counts.
class Counting : public Metric {
 public:
  std::vector<std::string> names() const override { return names_; }
  void reset() override;
  StateDict state_dict() const override;
  void set_state_dict(const StateDict& values) override;

 protected:
  Counting(std::vector<std::string> names, std::int64_t counters);
  Ints& counts() { return counts_; }
  const Ints& counts() const { return counts_; }

 private:
  std::vector<std::string> names_;
  Ints counts_;
};

/// The share of labels that are among the k highest scores of the first output, for each k. Classes
/// lie on the last axis, or on axis 1 where the label's shape says so. A label is a class number
/// (negative ones are skipped) or one-hot. Of equal scores the first ranks higher.
class Accuracy : public Counting {
 public:
  /// Several k are named `<name>_top<k>`.
  explicit Accuracy(const Ints& topk = {1}, const std::string& name = "acc");

  /// For each label, how many classes rank above it; -1 if it is skipped.
  Variables compute(const Variables& outputs, const Variables& labels) const override;
  void update(const std::vector<Tensor>& computed) override;
  std::vector<double> accumulate() const override;

 private:
  Ints topk_;
};

/// Counts probabilities of class 1 by bucket, for each label. They come from the first output: one
/// for each label, or two on the last axis. Labels are 0 or 1.
class Binary : public Counting {
 public:
  Variables compute(const Variables& outputs, const Variables& labels) const override;
  void update(const std::vector<Tensor>& computed) override;

 protected:
  Binary(const std::string& name, std::int64_t buckets);
  std::int64_t buckets() const { return std::ssize(counts()) / 2; }
  double count(std::int64_t bucket, bool label) const;
};

/// Of the samples with a probability above 0.5, the share with label 1.
class Precision : public Binary {
 public:
  explicit Precision(const std::string& name = "precision") : Binary(name, 2) {}
  std::vector<double> accumulate() const override;
};

/// Of the samples with label 1, the share with a probability above 0.5.
class Recall : public Binary {
 public:
  explicit Recall(const std::string& name = "recall") : Binary(name, 2) {}
  std::vector<double> accumulate() const override;
};

/// The area under the ROC curve, with `num_thresholds` evenly spaced thresholds.
class Auc : public Binary {
 public:
  explicit Auc(std::int64_t num_thresholds = 4095, const std::string& name = "auc");
  std::vector<double> accumulate() const override;
};

}  // namespace oarlock::metric

OARLOCK_API_END

#pragma once

#include <limits>
#include <set>

#include "oarlock/nn/functional.h"
#include "support/checks.h"

namespace oarlock::checks {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Runs a program with one recognition pass on, and holds it to the program as written.
class RecognitionTest : public InProgram {
 protected:
  /// `traces` are the kernels that no recognised region leaves behind.
  RecognitionTest(std::string pass, bool BuildStrategy::* enabled, std::set<std::string> traces);

  /// A feed of random numbers. "B" in the shape is 2, and "T" is 5.
  Variable input(const std::string& name, const Shape& shape);
  /// `y`, and the gradients of a random weighting of it by each of `inputs` that has one.
  FetchList with_gradients(const Variable& y, const Variables& inputs);

  /// The results as written, on the reference backend.
  std::vector<Tensor> as_written(const Program& program, const FetchList& fetch) const;
  void expect_results(const Program& program, const BuildStrategy& strategy, const FetchList& fetch,
                      const std::vector<Tensor>& expected);
  /// Compares the results with the pass off, alone, and among all others. Returns its report.
  PassReport compare(const Program& program, const FetchList& fetch);

  void expect_recognised(const FetchList& fetch, std::int64_t count = 1);
  void expect_declined(const FetchList& fetch, const std::string& reason);
  void expect_no_match(const FetchList& fetch);
  /// The rewrites in a program given as text, whose `%y` is fetched along with `others`.
  std::int64_t rewrites_in(const std::string& text, const FetchList& others = {});

  BuildStrategy only_this_pass() const;
  /// Of the latest run.
  std::int64_t kernels_named(const std::string& name) const;
  std::int64_t traces_left() const;

  Feed feed;

 private:
  std::string pass_;
  bool BuildStrategy::* enabled_;
  std::set<std::string> traces_;
  CompileReport latest_;
};

}  // namespace oarlock::checks

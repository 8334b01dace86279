#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "oarlock/scorecard.h"
#include "oarlock/tensor.h"
#include "report/chart.h"

namespace oarlock::report {

/// A sample that the model got wrong.
struct Mistake {
  /// Its position among the samples that were scored.
  std::int64_t sample = 0;
  /// The larger, the worse.
  double error = 0;
  /// The right answer, unless it is too long to show, and the model's.
  std::string label{};
  std::string answer{};

  // These show the sample to a person. A scorer leaves them empty.
  std::string name{};
  std::string text{};
  /// uint8 [C, H, W].
  Tensor image{};
};

/// A scorecard, and the details that only the report shows.
struct Assessment {
  Scorecard card{};
  /// The name of each class, by its number.
  std::vector<std::string> class_names{};
  /// How often each pair of a right class and the model's occurred.
  std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t> confusion{};
  /// For each amount that is predicted, some predictions and their errors.
  std::vector<Line> residuals{};
  /// The worst comes first.
  std::vector<Mistake> mistakes{};
  /// The line above their texts in the file, such as a table's header.
  std::string header{};
};

}  // namespace oarlock::report

#include "job/prediction_table.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "fine_tune/state.h"
#include "job/scoring.h"
#include "report/scorer.h"

namespace oarlock::job {
namespace {

using fine_tune::Tuner;

/// A backbone, a cut or a pooling without a head gives features, and not what the loss is about.
bool gives_features(const Tuner& tuner, const ModelOptions& model) {
  return fine_tune::TunerState::of(tuner).info.lacks_head ||
         (model.classes == 0 && !(model.output + model.pool).empty() && tuner.activation().empty());
}

/// A file that says nothing of its output may give amounts or features, for all that we know.
bool is_known_classifier(const Tuner& tuner, const ModelOptions& model) {
  return tuner.schema() || !tuner.class_names().empty() || !tuner.activation().empty() ||
         !model.loss.empty() || model.classes > 0;
}

bool is_table_of_floats(const Tensor& output) {
  return is_floating(output.dtype()) && output.shape().size() == 2;
}

/// Turns one row of the trained output into probabilities.
void normalize(const Tuner& tuner, std::span<double> row) {
  const std::string& activation = tuner.activation();
  if (activation.starts_with("Log")) {
    for (double& value : row) value = std::exp(value);
  } else if (activation.empty() && tuner.loss() == "bce") {
    for (double& value : row) value = 1 / (1 + std::exp(-value));
  } else if (activation.empty()) {
    const double highest = std::ranges::max(row);
    double sum = 0;
    for (double& value : row) sum += value = std::exp(value - highest);
    for (double& value : row) value /= sum;
  }
}

/// As the training data had it between the classes of one cell.
std::string separator_of(const Tuner& tuner) {
  const std::optional<io::Schema>& schema = tuner.schema();
  const bool known = schema && schema->table && !schema->table->label_separator.empty();
  return known ? schema->table->label_separator : "|";
}

/// The likeliest class, or with a separator all that are likelier than not. With NaN there is none.
std::string answer_of(std::span<const double> row, const std::vector<std::string>& names,
                      const std::string& separator) {
  if (std::ranges::any_of(row, [](double value) { return std::isnan(value); })) return "";
  if (separator.empty()) return names[std::ranges::max_element(row) - row.begin()];
  std::string answer;
  for (std::size_t i = 0; i < row.size(); ++i) {
    if (row[i] > 0.5) answer += (answer.empty() ? "" : separator) + names[i];
  }
  return answer;
}

Tensor column_of(const Tensor& table, std::int64_t column) {
  const std::int64_t rows = table.shape().front();
  std::vector<double> values(rows);
  for (std::int64_t row = 0; row < rows; ++row)
    values[row] = table.at(row * table.shape()[1] + column);
  return Tensor({rows}, values).converted(table.dtype());
}

/// The columns that stand for the trained output.
std::vector<io::CsvColumn> answer_columns(const Tuner& tuner, const ModelOptions& model,
                                          const Predictions& predictions) {
  const auto& [name, output] = predictions.outputs.front();
  if (predictions.probabilities.defined()) return {{"class", predictions.classes}};
  if (!predictions.classes.empty()) return {{"class", predictions.classes}, {name, output}};
  if (tuner.loss() != "mse" || gives_features(tuner, model)) return {{name, output}};
  const std::vector<std::string> labels = label_names(tuner);
  if (labels.size() < 2 || !is_table_of_floats(output) || output.shape()[1] != std::ssize(labels))
    return {{"prediction", output}};
  std::vector<io::CsvColumn> columns;
  for (const std::string& label : labels)
    columns.push_back({"prediction_" + label, column_of(output, std::ssize(columns))});
  return columns;
}

/// Names from users' data must not hide a column that readers look up by its name.
class Header {
 public:
  explicit Header(const std::vector<io::CsvColumn>& fixed) {
    for (const io::CsvColumn& column : fixed) taken_.insert(column.name);
  }
  std::string free_name(std::string name, const char* prefix) {
    while (!taken_.insert(name).second) name.insert(0, prefix);
    return name;
  }

 private:
  std::set<std::string> taken_;
};

}  // namespace

void add_classes(const Tuner& tuner, const ModelOptions& model, Predictions& predictions) {
  const Tensor& output = predictions.outputs.front().second;
  const bool binary = tuner.loss() == "bce";
  if (gives_features(tuner, model) || !is_table_of_floats(output) ||
      (!binary && tuner.loss() != "cross_entropy")) {
    return;
  }
  const std::int64_t width = output.shape()[1];
  const std::vector<std::string> names = width == 1 ? class_names(tuner) : tuner.class_names();
  const bool several = binary && width > 1;
  if (several ? std::ssize(names) != width : !binary && width < 2) return;

  const std::int64_t classes = std::max<std::int64_t>(width, 2);
  for (std::int64_t i = 0; i < classes; ++i)
    predictions.class_names.push_back(report::name_of_class(names, i));
  const std::string separator = several ? separator_of(tuner) : "";
  const Tensor table({output.shape()[0], classes}, float64);
  for (std::int64_t sample = 0; sample < output.shape()[0]; ++sample) {
    const std::span row = table.span<double>().subspan(sample * classes, classes);
    for (std::int64_t i = 0; i < width; ++i) row.last(width)[i] = output.at(sample * width + i);
    normalize(tuner, row.last(width));
    if (width == 1) row[0] = 1 - row[1];
    predictions.classes.push_back(answer_of(row, predictions.class_names, separator));
  }
  if (!is_known_classifier(tuner, model)) return predictions.class_names.clear();
  predictions.probabilities = table.converted(output.dtype() == float64 ? float64 : float32);
}

void write_table(const std::string& path, const Tuner& tuner, const ModelOptions& model,
                 const Predictions& predictions) {
  std::vector<io::CsvColumn> columns = answer_columns(tuner, model, predictions);
  if (!predictions.files.empty()) columns.insert(columns.begin(), {"file", predictions.files});
  const auto after_answer = std::ssize(columns);
  for (const auto& [name, output] : std::span(predictions.outputs).subspan(1))
    columns.push_back({name, output});
  if (!predictions.problems.empty()) {
    std::vector<std::string> cells(predictions.outputs.front().second.shape().front());
    for (const auto& [sample, problem] : predictions.problems) cells[sample] = problem;
    columns.push_back({"problem", cells});
  }

  Header header(columns);
  std::vector<io::CsvColumn> ids;
  for (const auto& [name, cells] : predictions.ids)
    ids.push_back({header.free_name(name, "input_"), cells});
  std::vector<io::CsvColumn> probabilities;
  for (const std::string& name : predictions.class_names) {
    probabilities.push_back({header.free_name(name, "probability_"),
                             column_of(predictions.probabilities, std::ssize(probabilities))});
  }
  columns.insert(columns.begin() + after_answer, probabilities.begin(), probabilities.end());
  columns.insert(columns.begin(), ids.begin(), ids.end());
  io::write_csv(path, columns);
}

}  // namespace oarlock::job

// The commands that use trained weights: eval and predict.

#include <fmt/core.h>

#include <cmath>

#include "console.h"
#include "figures.h"
#include "files.h"
#include "hooks.h"
#include "oarlock/error.h"
#include "task.h"

namespace oarlock::cli {
namespace {

std::unique_ptr<Task> trained_task(const ModelFlags& flags) {
  if (flags.weights.empty() && find_workload(flags.name) != nullptr) {
    remark({"No --weights: the network is untrained."});
  }
  if (flags.weights.empty() && flags.classes > 0) remark({"No --weights: the head is untrained."});
  seed(0);
  return make_task(flags);
}

std::string json_of(std::int64_t samples, const Logs& results) {
  std::string line = fmt::format(R"({{"samples": {})", samples);
  for (const auto& [name, value] : as_printed(results))
    line += fmt::format(R"(, "{}": {})", name, value);
  return line + "}\n";
}

// The likeliest class of each row, by name where it has one. A row with NaN has none.
std::vector<std::string> class_column(const Task::Classes& classes, const Tensor& scores) {
  const std::int64_t width = scores.shape().back();
  std::vector<std::string> column;
  for (std::int64_t first = 0; first < scores.size(); first += width) {
    std::int64_t best = classes.threshold && scores.at(first) > *classes.threshold ? 1 : 0;
    bool has_nan = std::isnan(scores.at(first));
    for (std::int64_t i = 1; i < width; ++i) {
      has_nan = has_nan || std::isnan(scores.at(first + i));
      if (scores.at(first + i) > scores.at(first + best)) best = i;
    }
    const bool named = best < std::ssize(classes.names);
    column.push_back(has_nan ? "" : named ? classes.names[best] : std::to_string(best));
  }
  return column;
}

void remark_on_nan(const std::string& name, const Tensor& output) {
  if (!is_floating(output.dtype()) || output.shape().empty() || output.size() == 0) return;
  const std::int64_t width = output.size() / output.shape().front();
  Ints rows;
  for (std::int64_t at = 0; at < output.size(); ++at) {
    if (std::isnan(output.at(at)) && (rows.empty() || rows.back() != at / width))
      rows.push_back(at / width);
  }
  if (rows.empty()) return;
  remark({fmt::format("'{}' has NaN for {} of {} samples, first for sample {} (counting from 0)",
                      name, rows.size(), output.shape().front(), rows.front())});
}

}  // namespace

void eval(const ApplyFlags& flags) {
  const std::unique_ptr<Task> task = trained_task(flags.model);
  const io::Data data = task->open_data(flags.data.path, flags.data, io::Split::test, true);
  const Model model = task->make_model();
  model.prepare(task->preparation());
  const Logs results =
      model.evaluate(data.dataset, {.batch_size = task->batch_size(), .callbacks = {Progress()}});
  if (!std::isfinite(results.at("loss")))
    throw Error("the loss is not finite; check the data and the weights");
  if (!is_first_rank()) return;
  const std::int64_t samples = data.dataset->size();
  say(flags.json ? json_of(samples, results)
                 : fmt::format("{} samples  {}\n", samples, describe(results)));
}

void predict(const ApplyFlags& flags) {
  const bool as_table = flags.out.ends_with(".csv");
  if (!as_table && !flags.out.ends_with(".npz")) throw UsageError("--out must end in .npz or .csv");
  expect_apart(flags.out,
               {flags.data.path, flags.model.name, flags.model.weights, flags.model.tokenizer});
  expect_room(flags.out);
  const std::unique_ptr<Task> task = trained_task(flags.model);
  expect_apart(flags.out, task->external_data());
  const io::Data data = task->open_data(flags.data.path, flags.data, io::Split::test, false);
  task->make_model();
  if (!is_first_rank()) return;
  const io::NamedTensors outputs = task->predict(*data.dataset);
  remark_on_nan(outputs.front().first, outputs.front().second);
  if (!as_table) return io::write_npz(flags.out, outputs);

  std::vector<io::CsvColumn> columns;
  if (!data.sample_names.empty()) columns.push_back({"file", data.sample_names});
  const std::optional<Task::Classes> classes = task->classes();
  const Tensor& scores = outputs.front().second;
  if (classes && is_floating(scores.dtype()) && scores.shape().size() == 2 &&
      classes->threshold.has_value() == (scores.shape()[1] == 1)) {
    columns.push_back({"class", class_column(*classes, scores)});
  }
  for (const auto& [name, output] : outputs) columns.push_back({name, output});
  io::write_csv(flags.out, columns);
}

}  // namespace oarlock::cli

// The commands that use trained weights: eval and predict.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "oarlock/error.h"
#include "oarlock/io/npy.h"
#include "output.h"
#include "task.h"

namespace oarlock::cli {
namespace {

io::Data open_test_data(Task& task, const ApplyFlags& flags, bool labelled) {
  if (flags.model.weights.empty()) fmt::print(stderr, "No --weights: the network is untrained.\n");
  seed(0);
  return open_data(task, flags.data.path, flags.data, io::Split::test, labelled);
}

// The likeliest class of each row, by name where it has one.
std::vector<std::string> class_column(const Task& task, const Tensor& logits) {
  const std::vector<std::string>& names = task.schema.value().classes;
  const std::int64_t width = logits.shape().back();
  std::vector<std::string> column;
  for (std::int64_t first = 0; first < logits.size(); first += width) {
    const auto row = logits.span<const float>().subspan(first, width);
    const std::int64_t best =
        task.loss == "bce" ? (row[0] > 0 ? 1 : 0) : std::ranges::max_element(row) - row.begin();
    column.push_back(best < std::ssize(names) ? names[best] : std::to_string(best));
  }
  return column;
}

}  // namespace

void eval(const ApplyFlags& flags) {
  Task task = Task::of(flags.model);
  const io::Data data = open_test_data(task, flags, true);
  const Model model = make_model(task, *data.dataset, flags.model);
  model.prepare(preparation(task, flags.model));
  const Logs results = model.evaluate(data.dataset, {.batch_size = batch_size_of(flags.model)});
  if (!std::isfinite(results.at("loss")))
    throw Error("the loss is not finite; check the data and the weights");
  if (!flags.json) return fmt::print("{} samples  {}\n", data.dataset->size(), describe(results));
  fmt::print(R"({{"samples": {})", data.dataset->size());
  for (const auto& [name, value] : results) fmt::print(R"(, "{}": {})", name, value);
  fmt::print("}}\n");
}

void predict(const ApplyFlags& flags) {
  const bool as_table = flags.out.ends_with(".csv");
  if (!as_table && !flags.out.ends_with(".npz")) throw UsageError("--out must end in .npz or .csv");
  expect_writable(flags.out);
  Task task = Task::of(flags.model);
  const io::Data data = open_test_data(task, flags, false);
  if (flags.model.weights.empty()) task.outputs = models::workload(task.network).task.classes;
  const Model model = make_model(task, *data.dataset, flags.model);
  model.prepare({.place = CPUPlace(flags.model.threads)});
  const Tensor output = model.predict(
      data.dataset, {.batch_size = batch_size_of(flags.model), .stack_outputs = true})[0][0];
  const std::string name = model.output_names().front();
  if (!as_table) return io::write_npz(flags.out, {{name, output}});

  std::vector<io::CsvColumn> columns = {{name, output}};
  const bool has_class = task.loss == "cross_entropy" || (task.loss == "bce" && task.outputs == 1);
  if (has_class && output.shape().size() == 2)
    columns.insert(columns.begin(), {"class", class_column(task, output)});
  if (!data.sample_names.empty()) columns.insert(columns.begin(), {"file", data.sample_names});
  io::write_csv(flags.out, columns);
}

}  // namespace oarlock::cli

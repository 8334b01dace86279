// The commands that use trained weights: eval, predict and export.

#include <fmt/core.h>

#include "commands.h"
#include "console.h"
#include "figures.h"
#include "hooks.h"

namespace oarlock::cli {
namespace {

std::string json_of(const job::Evaluation& evaluation) {
  const auto& [samples, results, scorecard, tokens] = evaluation;
  std::string line = fmt::format(R"({{"samples": {})", samples);
  if (tokens > 0) line += fmt::format(R"(, "tokens": {})", tokens);
  for (const auto& [name, value] : as_printed(results))
    line += fmt::format(R"(, "{}": {})", name, value);
  return line + fmt::format(R"(, "scorecard": {}}})"
                            "\n",
                            to_json(scorecard));
}

}  // namespace

void eval(const ApplyFlags& flags) {
  seed(0);
  const job::Evaluation found = job::evaluate(flags.model, flags.data, on_console());
  if (!is_first_rank()) return;
  say(flags.json ? json_of(found)
                 : fmt::format("{} samples  {}\n{}", found.samples, describe(found.results),
                               to_string(found.scorecard)));
}

void export_model(const ExportFlags& flags) {
  seed(0);
  job::export_model(flags.model, flags.out, flags.dtype, on_console());
}

void predict(const ApplyFlags& flags) {
  seed(0);
  const job::Predictions predictions =
      job::predict(flags.model, flags.data, flags.out, on_console());
  if (predictions.problems.empty()) return;
  complain(fmt::format("{} of {} samples have no prediction; the others are in {}",
                       predictions.problems.size(),
                       predictions.outputs.front().second.shape().front(), flags.out));
}

}  // namespace oarlock::cli

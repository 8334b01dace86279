#include <algorithm>

#include "report/chart.h"
#include "report/sections.h"

namespace oarlock::report {
namespace {

struct BestEpoch {
  std::string sentence;
  std::optional<double> update{};
};

BestEpoch best_epoch(const TrainingRun& run, const Points& losses) {
  const Points epochs = run.curves.epochs();
  if (run.kept_epoch == 0) return {"No epoch did better than the first weights, which were kept."};
  if (run.kept_epoch) {
    const auto kept = std::ranges::find(epochs, static_cast<double>(*run.kept_epoch), &Point::y);
    return {fmt::format("The best epoch was {}, and its weights were kept.", *run.kept_epoch),
            kept == epochs.end() ? std::nullopt : std::optional(kept->x)};
  }
  if (losses.size() < 2) return {};
  const Point& lowest = *std::ranges::min_element(losses, {}, &Point::y);
  const auto epoch = std::ranges::find(epochs, lowest.x, &Point::x);
  // A checkpoint of format version 1 has the losses without their epochs.
  const std::string when = epoch == epochs.end() ? fmt::format("update {:.0f}", lowest.x)
                                                 : fmt::format("epoch {:.0f}", epoch->y);
  return {fmt::format("The evaluation's loss was lowest after {}, at {:.4g}.", when, lowest.y),
          lowest.x};
}

}  // namespace

Html training_section(const TrainingRun& run) {
  std::map<std::string, Points> evaluation = run.curves.evaluation();
  const BestEpoch best = best_epoch(run, evaluation["loss"]);
  Html charts =
      line_chart("Loss", "update",
                 {{.name = "training", .points = run.curves.training_loss(), .noisy = true},
                  {"evaluation", evaluation["loss"]}},
                 best.update);
  evaluation.erase("loss");
  for (const auto& [metric, points] : evaluation) {
    const std::string name = metric == "accuracy" ? "Accuracy" : metric;
    charts += line_chart(name + " in evaluation", "update", {{"", points}}, best.update);
  }
  charts += line_chart("Learning rate", "update", {{"", run.curves.learning_rate()}});
  return html(R"(<p>{}</p><div class="charts">{}</div>)", best.sentence, charts);
}

}  // namespace oarlock::report

#include "report/chart.h"
#include "report/sections.h"

namespace oarlock::report {

Html training_section(const TrainingRun& run) {
  std::map<std::string, Points> evaluation = run.curves.evaluation();
  Html charts =
      line_chart("Loss", "update",
                 {{"training", run.curves.training_loss()}, {"evaluation", evaluation["loss"]}});
  evaluation.erase("loss");
  for (const auto& [metric, points] : evaluation) {
    const std::string name = metric == "accuracy" ? "Accuracy" : metric;
    charts += line_chart(name + " in evaluation", "update", {{"", points}});
  }
  charts += line_chart("Learning rate", "update", {{"", run.curves.learning_rate()}});
  return html(R"(<div class="charts">{}</div>)", charts);
}

}  // namespace oarlock::report

#include <optional>

#include "console.h"
#include "hooks.h"
#include "options.h"

namespace oarlock::cli {

void train(const TrainFlags& flags) {
  job::TrainOptions options = flags.training;
  options.amp = amp_config(flags.amp);
  options.build_strategy = make_strategy(flags.strategy);
  const bool leaves_files =
      !(options.out + options.checkpoint_dir + options.log + options.report).empty();

  std::optional<StopOnSignal> stop_on_signal;
  job::Observer observer = on_console();
  observer.on_start = [&](const Model& model) { stop_on_signal.emplace(model); };
  observer.callbacks.emplace_back(EpochLines(leaves_files));
  try {
    const job::TrainResult result = job::train(flags.model, flags.data, options, observer);
    if (is_first_rank()) say(to_string(result.scorecard));
    if (!result.interruption.empty()) complain(result.interruption);
  } catch (const job::TrainError& error) {
    if (is_first_rank()) say(to_string(error.result.scorecard));
    for (const std::string& problem : error.problems) complain(problem);
  }
}

}  // namespace oarlock::cli

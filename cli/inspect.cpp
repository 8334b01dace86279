#include "commands.h"
#include "console.h"
#include "options.h"

namespace oarlock::cli {

void inspect(const InspectFlags& flags) {
  if (!is_first_rank()) return;
  const profiling::Observer observer{.on_note = [](const std::string& note) { remark({note}); }};
  if (!flags.data.path.empty()) {
    say(profiling::inspect_data(flags.compile.model, flags.data, flags.sample, observer));
    return;
  }
  try {
    const profiling::Inspection found = profiling::inspect(
        flags.compile.model, step_options(flags.compile), flags.options, observer);
    say(flags.json ? to_json(found) + '\n' : to_string(found));
  } catch (const profiling::InspectError& error) {
    if (!flags.json) say(error.text);
    if (flags.json && !error.json.empty()) say(error.json + '\n');
    complain(error.problem);
  }
}

}  // namespace oarlock::cli

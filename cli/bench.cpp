#include "commands.h"
#include "console.h"
#include "options.h"

namespace oarlock::cli {

void bench(const BenchFlags& flags) {
  if (!is_first_rank()) return;
  const auto print = [&](const profiling::Benchmark& figures) {
    say(flags.json ? to_json(figures) + '\n' : to_string(figures));
  };
  seed(0);
  profiling::bench(
      flags.compile.model, step_options(flags.compile), flags.options,
      {.on_note = [](const std::string& note) { remark({note}); }, .on_measured = print});
}

}  // namespace oarlock::cli

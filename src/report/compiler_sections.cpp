#include "report/chart.h"
#include "report/figures.h"
#include "report/sections.h"

namespace oarlock::report {

Html memory_section(const TrainingRun& run) {
  if (!run.curves.plan()) return {};
  const CompileReport& plan = *run.curves.plan();
  Points live;
  Html rows;
  for (const KernelReport& kernel : plan.kernels) {
    live.push_back({static_cast<double>(live.size() + 1), mib(kernel.live_bytes)});
    rows += html(R"(<tr><td class="number">{}<td>{}{}<td>{}<td class="number">{:.2f})", live.size(),
                 kernel.name, kernel.fallback ? " (plain loop)" : "", kernel.value, live.back().y);
  }
  const std::string whose =
      plan.replicas > 1 ? fmt::format(" These figures are for one of {} replicas.", plan.replicas)
                        : "";
  return html(
      R"(<p>The arena has {:.2f} MiB, and at most {:.2f} MiB are alive at one time. )"
      R"(Weights and optimizer state take {:.2f} MiB more.{}</p><div class="charts">{}</div>)"
      R"(<details><summary>All {} kernels</summary><table><tr><th class="number">No.<th>Kernel<th>Result)"
      R"(<th class="number">Alive, MiB{}</table></details>)",
      mib(plan.arena_bytes), mib(plan.live_bytes), mib(plan.state_bytes), whose,
      line_chart("Alive during one step, MiB", "kernel", {{"", live}}), live.size(), rows);
}

Html pass_section(const TrainingRun& run) {
  if (!run.curves.plan()) return {};
  Html rows;
  for (const PassReport& pass : run.curves.plan()->passes) {
    rows += html(R"(<tr><td>{}<td class="number">{}<td>)", pass.name,
                 pass.enabled ? std::to_string(pass.rewrites) : "off");
    for (const auto& [reason, count] : pass.declined)
      rows += html("<div>{} × {}</div>", count, reason);
  }
  return html(R"(<p>Compiling took {:.1f} ms.</p>)"
              R"(<table><tr><th>Pass<th class="number">Rewrites<th>Declined{}</table>)",
              run.curves.plan()->compile_ms, rows);
}

}  // namespace oarlock::report

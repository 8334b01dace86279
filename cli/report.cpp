#include "report.h"

#include <fmt/core.h>

#include "figures.h"

namespace oarlock::cli {
namespace {

constexpr const char* kStyle = R"(
:root { color-scheme: light dark; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1080px; margin: 2em auto; padding: 0 1em; }
h1 { margin-bottom: 0; overflow-wrap: anywhere; }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr)); gap: 1em; }
figure { margin: 0; }
figcaption { font-weight: 600; }
figcaption span { font-weight: 400; margin-left: 1em; }
text { font-size: 12px; fill: currentColor; opacity: .75; }
.grid { stroke: #8884; }
.line0 { color: #2a76d2; }
.line1 { color: #d9661f; }
polyline { fill: none; stroke: currentColor; stroke-width: 1.5; }
circle { fill: currentColor; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; vertical-align: top; padding: .2em 1.5em .2em 0; border-bottom: 1px solid #8884; }
.number { text-align: right; font-variant-numeric: tabular-nums; }
summary { cursor: pointer; margin-top: 1em; }
)";

std::string training_section(const Curves& curves) {
  return R"(<h2>Training</h2><div class="charts">)" +
         line_chart("Loss", "update",
                    {{"training", curves.series("train loss")},
                     {"evaluation", curves.series("eval loss")}}) +
         line_chart("Accuracy in evaluation", "update", {{"", curves.series("eval accuracy")}}) +
         line_chart("Learning rate", "update", {{"", curves.series("rate")}}) + "</div>";
}

std::string memory_section(const CompileReport& compiled) {
  Points live;
  std::string rows;
  for (const KernelReport& kernel : compiled.kernels) {
    live.push_back({static_cast<double>(live.size() + 1), mib(kernel.live_bytes)});
    rows += fmt::format(R"(<tr><td class="number">{}<td>{}{}<td>{}<td class="number">{:.2f})",
                        live.size(), escaped(kernel.name), kernel.fallback ? " (plain loop)" : "",
                        escaped(kernel.value), live.back().y);
  }
  return fmt::format(
      R"(<h2>Memory plan</h2><p>The arena has {:.2f} MiB, and at most {:.2f} MiB are alive at one time. )"
      R"(Weights and optimizer state take {:.2f} MiB more.</p><div class="charts">{}</div>)"
      R"(<details><summary>All {} kernels</summary><table><tr><th class="number">No.<th>Kernel<th>Result)"
      R"(<th class="number">Alive, MiB{}</table></details>)",
      mib(compiled.arena_bytes), mib(compiled.live_bytes), mib(compiled.state_bytes),
      line_chart("Alive during one step, MiB", "kernel", {{"", live}}), live.size(), rows);
}

std::string pass_section(const CompileReport& compiled) {
  std::string rows;
  for (const PassReport& pass : compiled.passes) {
    rows += fmt::format(R"(<tr><td>{}<td class="number">{}<td>)", escaped(pass.name),
                        pass.enabled ? std::to_string(pass.rewrites) : "off");
    for (const auto& [reason, count] : pass.declined)
      rows += fmt::format("<div>{} × {}</div>", count, escaped(reason));
  }
  return fmt::format(R"(<h2>Passes</h2><p>Compiling took {:.1f} ms.</p>)"
                     R"(<table><tr><th>Pass<th class="number">Rewrites<th>Declined{}</table>)",
                     compiled.compile_ms, rows);
}

}  // namespace

std::string html_report(const std::string& title, const std::string& subtitle, const Curves& curves,
                        const CompileReport& compiled) {
  return fmt::format(
      R"(<!doctype html><html lang="en"><meta charset="utf-8">)"
      R"(<meta name="viewport" content="width=device-width, initial-scale=1">)"
      "<title>{0}</title><style>{1}</style><h1>{0}</h1><p>{2}</p>\n{3}\n{4}\n{5}</html>\n",
      escaped(title), kStyle, escaped(subtitle), training_section(curves), memory_section(compiled),
      pass_section(compiled));
}

}  // namespace oarlock::cli

#include "report/page.h"

#include "report/sections.h"

namespace oarlock::report {
namespace {

struct Section {
  const char* heading;
  Html (*body)(const TrainingRun&);
};

constexpr Section kSections[] = {
    {"Result", score_section},       {"Confusion matrix", confusion_section},
    {"Residuals", residual_section}, {"Worst examples", mistake_section},
    {"Training", training_section},  {"Memory plan", memory_section},
    {"Passes", pass_section},
};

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
.mark { stroke: #888; stroke-dasharray: 4 3; }
.faint { opacity: .25; }
.dots { fill-opacity: .45; }
small { opacity: .75; }
.scores { display: flex; flex-wrap: wrap; gap: 1em; margin-bottom: 1em; }
.scores div { border: 1px solid #8884; border-radius: 8px; padding: .6em 1.2em; min-width: 8em; }
.scores strong { display: block; font-size: 2em; line-height: 1.2; }
.narrow, .matrix { width: auto; }
.narrow td:first-child, .sample, .photos figcaption { overflow-wrap: anywhere; }
.wide { overflow-x: auto; }
.matrix th, .matrix td { padding: .3em .6em; text-align: right; vertical-align: bottom; border: 0; }
.matrix td { min-width: 2em; text-align: center; font-variant-numeric: tabular-nums; }
.matrix [scope] { text-align: center; }
.matrix span { writing-mode: vertical-rl; rotate: 180deg; }
.mistakes td:first-child { white-space: nowrap; }
.sample { font: 13px/1.6 ui-monospace, monospace; width: 60%; }
.photos { display: grid; grid-template-columns: repeat(auto-fill, minmax(160px, 1fr)); gap: 1em; }
.photos img { width: 160px; height: 160px; object-fit: contain; background: #8882; }
.photos figcaption { font-weight: 400; }
summary { cursor: pointer; margin-top: 1em; }
)";

constexpr const char* kUnfinished = "Unfinished, after ";

/// Such as "loss 0.3121  accuracy 88.54%".
std::string describe(const Logs& results) {
  std::string text = results.contains("loss") ? fmt::format("loss {:.4f}", results.at("loss")) : "";
  for (const auto& [name, value] : results) {
    if (name == "loss") continue;
    text += name == "acc" ? fmt::format("  {} {:.2f}%", shown_name(name), 100 * value)
                          : fmt::format("  {} {:.4f}", name, value);
  }
  return text;
}

std::string summary_of(const FitResult& result) {
  std::string text =
      fmt::format("{}{} updates. Training: {}.", result.interrupted ? kUnfinished : "",
                  result.updates, describe(result.train));
  if (!result.eval.empty()) text += fmt::format(" Evaluation: {}.", describe(result.eval));
  return text;
}

}  // namespace

std::string page_of(const TrainingRun& run) {
  Html sections;
  for (const Section& section : kSections) {
    const Html body = section.body(run);
    if (!body.markup.empty()) sections += html("\n<h2>{}</h2>{}", section.heading, body);
  }
  return html(R"({0}<html lang="en"><meta charset="utf-8">)"
              R"(<meta name="viewport" content="width=device-width, initial-scale=1">)"
              "<title>{1}</title><style>{2}</style><h1>{1}</h1><p>{3}</p>{4}</html>\n",
              Html{kDoctype}, run.title, Html{kStyle}, summary_of(run.result), sections)
      .markup;
}

bool is_unfinished_page(std::string_view head) {
  // With the tags, so that a title which holds these words cannot match.
  return head.find(fmt::format("</h1><p>{}", kUnfinished)) != std::string_view::npos;
}

}  // namespace oarlock::report

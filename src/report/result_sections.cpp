#include <algorithm>
#include <map>

#include "report/chart.h"
#include "report/scorecard.h"
#include "report/sections.h"
#include "report/thumbnail.h"

namespace oarlock::report {
namespace {

constexpr std::size_t kMostClassRows = 30;
constexpr std::size_t kMostMatrixRows = 20;

Html class_table(const Scorecard& card) {
  if (card.classes.empty()) return {};
  Html rows;
  for (const Scorecard::Class& row : classes_to_show(card, kMostClassRows)) {
    rows += html(R"(<tr><td>{}<td class="number">{:.1f}%<td class="number">{:.1f}%)"
                 R"(<td class="number">{:.1f}%<td class="number">{})",
                 row.name, 100 * row.f1, 100 * row.precision, 100 * row.recall, row.support);
  }
  const bool cut = card.classes.size() > kMostClassRows;
  return html(
      R"(<table class="narrow"><tr><th>Class{}<th class="number">F1<th class="number">Precision)"
      R"(<th class="number">Recall<th class="number">Support{}</table>)",
      cut ? fmt::format(" (the {} weakest of {})", kMostClassRows, card.classes.size()) : "", rows);
}

/// The classes that occur, in their order. Of too many, those in the most mistakes.
Ints classes_of_matrix(const Assessment& found, bool& cut) {
  std::map<std::int64_t, std::int64_t> mistakes;
  for (const auto& [pair, count] : found.confusion) {
    for (const std::int64_t side : {pair.first, pair.second})
      mistakes[side] += pair.first == pair.second ? 0 : count;
  }
  Ints classes;
  for (const auto& entry : mistakes) classes.push_back(entry.first);
  cut = classes.size() > kMostMatrixRows;
  std::ranges::sort(classes, {}, [&](std::int64_t i) { return std::pair(-mistakes[i], i); });
  classes.resize(std::min(classes.size(), kMostMatrixRows));
  std::ranges::sort(classes);
  return classes;
}

Html matrix_row(const Assessment& found, std::int64_t label, const Ints& classes) {
  double total = 0;
  for (const auto& [pair, count] : found.confusion)
    total += pair.first == label ? static_cast<double>(count) : 0;
  Html row = html("<tr><th>{}", found.class_names[label]);
  for (const std::int64_t answer : classes) {
    const auto cell = found.confusion.find({label, answer});
    if (cell == found.confusion.end()) {
      row += html("<td>");
      continue;
    }
    const double share = static_cast<double>(cell->second) / total;
    row += html(R"x(<td style="background: rgb({} / {:.2f})" title="{:.1f}% of this label">{})x",
                label == answer ? "42 118 210" : "217 102 31", 0.08 + 0.55 * share, 100 * share,
                cell->second);
  }
  return row;
}

Html photo_of(const Mistake& mistake) {
  return html(
      R"(<figure><img src="{}" alt="{}"><figcaption>{}<br>{}<br><small>{}</small></figcaption></figure>)",
      Html{thumbnail_url(mistake.image)}, mistake.name,
      mistake.label.empty() ? "" : "Label: " + mistake.label, "Model: " + mistake.answer,
      mistake.name);
}

}  // namespace

Html score_section(const TrainingRun& run) {
  const Scorecard& card = run.assessment.card;
  if (card.scores.empty()) return {};
  Html tiles;
  for (const Scorecard::Score& score : card.scores) {
    tiles += html("<div>{}<strong>{}</strong><small>baseline {}</small></div>", title_of(score),
                  shown(score, score.value), shown(score, score.baseline));
  }
  return html(
      R"(<p>On {}. The baseline ignores the inputs: {}.{}</p><div class="scores">{}</div>{})",
      describe_data(card), card.baseline,
      card.split == "training" ? " The model has seen these samples, so expect less on new ones."
                               : "",
      tiles, class_table(card));
}

Html confusion_section(const TrainingRun& run) {
  const Assessment& found = run.assessment;
  if (found.confusion.empty()) return {};
  bool cut = false;
  const Ints classes = classes_of_matrix(found, cut);
  Html rows = html("<tr><td>");
  for (const std::int64_t answer : classes)
    rows += html(R"(<th scope="col"><span>{}</span>)", found.class_names[answer]);
  for (const std::int64_t label : classes) rows += matrix_row(found, label, classes);
  return html(R"(<p>A row is a label, and a column the model's answer.{}</p>)"
              R"(<div class="wide"><table class="matrix">{}</table></div>)",
              cut ? fmt::format(" These {} classes are in the most mistakes.", classes.size()) : "",
              rows);
}

Html residual_section(const TrainingRun& run) {
  Html charts;
  for (const Line& line : run.assessment.residuals) {
    const std::string& label = line.name;
    charts +=
        scatter_chart(label.empty() ? "Label minus prediction" : label + " minus its prediction",
                      "prediction", line.points);
  }
  return charts.markup.empty() ? Html() : html(R"(<div class="charts">{}</div>)", charts);
}

Html mistake_section(const TrainingRun& run) {
  Html photos;
  Html rows;
  for (const Mistake& mistake : run.assessment.mistakes) {
    if (mistake.image.defined()) {
      photos += photo_of(mistake);
    } else {
      rows += html(R"(<tr><td>{}<td>{}<td>{}<td class="sample">{})", mistake.name, mistake.label,
                   mistake.answer, mistake.text);
    }
  }
  Html section;
  if (!photos.markup.empty()) section += html(R"(<div class="photos">{}</div>)", photos);
  if (!rows.markup.empty())
    section += html(
        R"(<table class="mistakes"><tr><th>Sample<th>Label<th>Model<th class="sample">{}{}</table>)",
        run.assessment.header, rows);
  return section;
}

}  // namespace oarlock::report

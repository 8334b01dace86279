#include "report/scorecard.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "report/figures.h"

namespace oarlock {
namespace report {

std::string describe_data(const Scorecard& card) {
  return fmt::format("{} {}{}sample{}", card.samples, card.split, card.split.empty() ? "" : " ",
                     card.samples == 1 ? "" : "s");
}

std::string title_of(const Scorecard::Score& score) {
  const std::map<std::string, std::string> titles = {{"recall_at_1", "recall at 1"},
                                                     {"mrr", "MRR"},
                                                     {"macro_f1", "macro F1"},
                                                     {"micro_f1", "micro F1"},
                                                     {"entity_f1", "entity F1"},
                                                     {"rmse", "RMSE"},
                                                     {"mae", "MAE"},
                                                     {"r2", "R²"}};
  const std::string title = titles.contains(score.name) ? titles.at(score.name) : score.name;
  return score.label.empty() ? title : fmt::format("{} of {}", title, score.label);
}

std::string shown(const Scorecard::Score& score, double value) {
  if (std::isnan(value)) return "undefined";
  if (score.name == "r2") return fmt::format("{:.3f}", value);
  if (score.name != "rmse" && score.name != "mae" && score.name != "perplexity")
    return fmt::format("{:.2f}%", 100 * value);
  return value >= 1e4 && value < 1e12 ? fmt::format("{:.0f}", value) : fmt::format("{:.4g}", value);
}

std::vector<Scorecard::Class> classes_to_show(const Scorecard& card, std::size_t most) {
  std::vector<Scorecard::Class> classes = card.classes;
  if (classes.size() <= most) return classes;
  std::ranges::sort(classes, {}, [](const auto& row) { return std::pair(row.f1, -row.support); });
  classes.resize(most);
  return classes;
}

}  // namespace report

namespace {

/// The numbers come first, since names may have any length and any width on a terminal.
std::string class_table(const Scorecard& card) {
  constexpr std::size_t kMostRows = 12;
  if (card.classes.empty()) return "";
  const bool cut = card.classes.size() > kMostRows;
  std::string text = fmt::format(
      "{:>10} {:>10} {:>10} {:>10}  class{}\n", "F1", "precision", "recall", "support",
      cut ? fmt::format(" (the {} weakest of {})", kMostRows, card.classes.size()) : "");
  for (const Scorecard::Class& row : report::classes_to_show(card, kMostRows)) {
    text += fmt::format("{:9.2f}% {:9.2f}% {:9.2f}% {:10}  {}\n", 100 * row.f1, 100 * row.precision,
                        100 * row.recall, row.support, report::legible(row.name));
  }
  return text;
}

}  // namespace

std::string to_string(const Scorecard& card) {
  if (card.scores.empty()) return "";
  std::string text = fmt::format("Scores on {} (baseline: {})\n{}", report::describe_data(card),
                                 report::legible(card.baseline), class_table(card));
  for (const Scorecard::Score& score : card.scores) {
    text += fmt::format("{} {}  (baseline {})\n", report::legible(report::title_of(score)),
                        report::shown(score, score.value), report::shown(score, score.baseline));
  }
  return text;
}

std::string to_json(const Scorecard& card) {
  using Json = nlohmann::ordered_json;
  Json all = {{"split", card.split},
              {"samples", card.samples},
              {"baseline", card.baseline},
              {"scores", Json::array()},
              {"classes", Json::array()}};
  for (const Scorecard::Score& score : card.scores) {
    all["scores"].push_back({{"name", score.name},
                             {"value", score.value},
                             {"baseline", score.baseline},
                             {"label", score.label}});
  }
  for (const Scorecard::Class& row : card.classes) {
    all["classes"].push_back({{"name", row.name},
                              {"support", row.support},
                              {"precision", row.precision},
                              {"recall", row.recall},
                              {"f1", row.f1}});
  }
  return all.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace oarlock

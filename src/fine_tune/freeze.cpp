// Freezes weights by their names.

#include <algorithm>
#include <regex>

#include "base/error.h"
#include "fine_tune/state.h"

namespace oarlock::fine_tune {
namespace {

std::regex parse_pattern(const std::string& pattern) {
  try {
    return std::regex(pattern);
  } catch (const std::regex_error& error) {
    fail("'{}' is no regular expression: {}", pattern, error.what());
  }
}

/// `names` also count as a match. Returns whether it matched any statistics.
bool freeze_matching(const nn::Layer& network, const std::string& pattern,
                     std::vector<std::string> names) {
  const std::regex expression = parse_pattern(pattern);
  const auto matches = [&](const std::string& name) { return std::regex_match(name, expression); };
  const NamedParameters state = network.named_state();
  const nn::NamedLayers layers = network.named_sublayers();
  bool statistics = false;
  for (const auto& [name, parameter] : state) {
    names.push_back(name);
    if (!matches(name)) continue;
    parameter.attr().trainable = false;
    if (parameter.is_weight()) continue;
    statistics = true;
    const std::string owner = name.substr(0, name.rfind('.'));
    for (const auto& [path, layer] : layers) {
      if (path == owner) layer->eval();
    }
  }
  if (state.empty()) fail("the network has no weights to freeze");
  if (std::ranges::none_of(names, matches)) {
    const bool starts_one = std::ranges::any_of(names, [&](const std::string& name) {
      return std::regex_search(name, expression, std::regex_constants::match_continuous);
    });
    fail("cannot freeze: '{}' matches no whole name, of '{}' to '{}'{}", pattern,
         state.front().first, state.back().first,
         starts_one ? "; for those that start so, add .* to it" : "");
  }
  return statistics;
}

}  // namespace

void freeze(const nn::Layer& network, const std::string& pattern) {
  freeze_matching(network, pattern, {});
}

void Tuner::freeze(const std::string& pattern) const {
  std::vector<std::string> others = original().constant_names();
  for (const auto& entry : original().named_state()) others.push_back(entry.first);
  if (freeze_matching(*network(), pattern, others) && state_->options.update_statistics) {
    state_->notes.emplace_back("batch norm updates its statistics, in frozen layers too");
  }
}

}  // namespace oarlock::fine_tune

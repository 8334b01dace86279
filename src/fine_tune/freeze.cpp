// Freezes weights by their names.

#include <algorithm>
#include <regex>
#include <set>

#include "base/error.h"
#include "fine_tune/state.h"
#include "nn/origin.h"

namespace oarlock::fine_tune {
namespace {

std::regex parse_pattern(const std::string& pattern) {
  try {
    return std::regex(pattern);
  } catch (const std::regex_error& error) {
    fail("'{}' is no regular expression: {}", pattern, error.what());
  }
}

[[noreturn]] void refuse_unmatched(const std::string& pattern, const NamedParameters& state) {
  if (state.empty()) fail("the network has no weights to freeze");
  const std::regex expression = parse_pattern(pattern);
  const bool starts_one = std::ranges::any_of(state, [&](const auto& entry) {
    return std::regex_search(entry.first, expression, std::regex_constants::match_continuous);
  });
  fail("cannot freeze: '{}' matches no whole name, of '{}' to '{}'{}", pattern, state.front().first,
       state.back().first, starts_one ? "; for those that start so, add .* to it" : "");
}

}  // namespace

void freeze(const nn::Layer& network, const std::string& pattern) {
  const std::regex expression = parse_pattern(pattern);
  const NamedParameters state = network.named_state();
  const nn::NamedLayers layers = network.named_sublayers();
  bool matched = false;
  for (const auto& [name, parameter] : state) {
    const Origin* origin = origin_of(parameter);
    const bool has_stored_name = origin != nullptr && name.ends_with(origin->name);
    const std::string stored =
        has_stored_name ? name.substr(0, name.size() - origin->name.size()) + origin->stored_name
                        : name;
    if (!std::regex_match(name, expression) && !std::regex_match(stored, expression)) continue;
    matched = true;
    parameter.attr().trainable = false;
    if (parameter.is_weight()) continue;
    const std::string owner = name.substr(0, name.rfind('.'));
    for (const auto& [path, layer] : layers) {
      if (path == owner) layer->eval();
    }
  }
  if (!matched) refuse_unmatched(pattern, state);
}

void Tuner::freeze(const std::string& pattern) const {
  const std::regex expression = parse_pattern(pattern);
  std::set<std::string> matched;
  bool statistics = false;
  // A buffer could pass for a weight, so to freeze it anyway is no mistake.
  bool buffers = false;
  for (const onnx::Verdict& verdict : original().verdicts()) {
    if (!std::regex_match(verdict.name, expression) &&
        !std::regex_match(verdict.stored_name, expression))
      continue;
    matched.insert(verdict.name);
    statistics = statistics || verdict.kind == onnx::Verdict::Kind::statistic;
    buffers = buffers || verdict.kind == onnx::Verdict::Kind::buffer;
  }
  std::vector<Parameter> chosen;
  bool leaves_one = false;
  for (const auto& [name, weight] : network()->named_parameters()) {
    if (matched.contains(name) || std::regex_match(name, expression)) {
      chosen.push_back(weight);
    } else {
      leaves_one = leaves_one || weight.attr().trainable;
    }
  }
  if (chosen.empty() && matched.empty()) refuse_unmatched(pattern, network()->named_state());
  if (chosen.empty() && !buffers) {
    fail("cannot freeze: '{}' matches only what is not trained anyway, such as '{}'", pattern,
         *matched.begin());
  }
  if (!leaves_one) {
    fail(
        "cannot freeze: '{}' leaves no weight to train; narrow it, or add a head (--classes) and "
        "leave that out of it",
        pattern);
  }
  for (const Parameter& weight : chosen) weight.attr().trainable = false;
  if (statistics && state_->options.update_statistics) {
    state_->notes.emplace_back("batch norm updates its statistics, in frozen layers too");
  }
}

}  // namespace oarlock::fine_tune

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

/// What a pattern matches in a network.
struct Match {
  std::vector<Parameter> weights;
  /// Those whose running statistics match.
  std::vector<nn::AnyLayer> layers;
  /// Also by state that belongs to no such layer.
  bool any = false;

  void freeze() const {
    for (const Parameter& weight : weights) weight.attr().trainable = false;
    for (const nn::AnyLayer& layer : layers) layer->eval();
  }
};

/// An imported value also goes by the name that its file stores it under.
Match find_match(const nn::Layer& network, const std::regex& expression) {
  const nn::NamedLayers layers = network.named_sublayers();
  Match match;
  for (const auto& [name, parameter] : network.named_state()) {
    const Origin* origin = origin_of(parameter);
    const bool has_stored_name = origin != nullptr && name.ends_with(origin->name);
    const std::string stored =
        has_stored_name ? name.substr(0, name.size() - origin->name.size()) + origin->stored_name
                        : name;
    if (!std::regex_match(name, expression) && !std::regex_match(stored, expression)) continue;
    match.any = true;
    if (parameter.is_weight()) {
      match.weights.push_back(parameter);
      continue;
    }
    const std::string owner = name.substr(0, name.rfind('.'));
    for (const auto& [path, layer] : layers) {
      if (path == owner) match.layers.push_back(layer);
    }
  }
  return match;
}

/// Of the whole file, so also of constants and of what the cut leaves out.
std::vector<onnx::Verdict> matching_verdicts(const Source& source, const std::regex& expression) {
  if (source.graph() == nullptr) return {};
  std::vector<onnx::Verdict> verdicts = source.graph()->verdicts();
  std::erase_if(verdicts, [&](const onnx::Verdict& one) {
    return !std::regex_match(one.name, expression) &&
           !std::regex_match(one.stored_name, expression);
  });
  return verdicts;
}

}  // namespace

void freeze(const nn::Layer& network, const std::string& pattern) {
  const Match match = find_match(network, parse_pattern(pattern));
  if (!match.any) refuse_unmatched(pattern, network.named_state());
  match.freeze();
}

void Tuner::freeze(const std::string& pattern) const {
  const std::regex expression = parse_pattern(pattern);
  const nn::Layer& trained = *state_->network().trained;
  const Match match = find_match(trained, expression);
  const std::vector<onnx::Verdict> verdicts = matching_verdicts(*state_->source, expression);
  const auto matches = [&](onnx::Verdict::Kind kind) {
    return std::ranges::count(verdicts, kind, &onnx::Verdict::kind) > 0;
  };
  if (!match.any && verdicts.empty()) refuse_unmatched(pattern, trained.named_state());
  // A buffer could pass for a weight, so to freeze it anyway is no mistake.
  if (match.weights.empty() && !verdicts.empty() && !matches(onnx::Verdict::Kind::buffer)) {
    fail("cannot freeze: '{}' matches only what is not trained anyway, such as '{}'", pattern,
         std::ranges::min(verdicts, {}, &onnx::Verdict::name).name);
  }
  const auto trains = [](const Parameter& weight) { return weight.attr().trainable; };
  if (state_->adaptation.is_wanted() && std::ranges::none_of(match.weights, trains))
    fail("--freeze {} has no effect, since the adapter has frozen all that it matches", pattern);
  std::set<std::string> frozen;
  for (const Parameter& weight : match.weights) frozen.insert(weight.name());
  const auto still_trains = [&](const Parameter& weight) {
    return weight.attr().trainable && !frozen.contains(weight.name());
  };
  if (std::ranges::none_of(trained.parameters(), still_trains)) {
    fail("--freeze {} leaves no weight to train: narrow the pattern{}", pattern,
         state_->info.takes_head ? ", or add a head (--classes) and leave that out of it" : "");
  }
  match.freeze();
  state_->quantize_frozen();
  if (matches(onnx::Verdict::Kind::statistic) && state_->options.update_statistics) {
    state_->notes.emplace_back("batch norm updates its statistics, in frozen layers too");
  }
}

}  // namespace oarlock::fine_tune

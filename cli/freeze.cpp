#include "freeze.h"

#include <fmt/core.h>

#include <regex>

#include "commands.h"
#include "oarlock/error.h"

namespace oarlock::cli {
namespace {

std::regex parse_pattern(const std::string& pattern) {
  try {
    return std::regex(pattern);
  } catch (const std::regex_error& error) {
    throw UsageError(
        fmt::format("--freeze: '{}' is no regular expression: {}", pattern, error.what()));
  }
}

}  // namespace

void freeze_matching(const nn::Layer& network, const std::string& pattern) {
  const std::regex expression = parse_pattern(pattern);
  const NamedParameters state = network.named_state();
  const nn::NamedLayers layers = network.named_sublayers();
  bool matched = false;
  for (const auto& [name, parameter] : state) {
    if (!std::regex_match(name, expression)) continue;
    matched = true;
    parameter.attr().trainable = false;
    if (parameter.is_weight()) continue;
    const std::string owner = name.substr(0, name.rfind('.'));
    for (const auto& [path, layer] : layers) {
      if (path == owner) layer->eval();
    }
  }
  if (!matched) {
    throw Error(fmt::format("--freeze: '{}' matches no whole name, of '{}' to '{}'", pattern,
                            state.front().first, state.back().first));
  }
}

}  // namespace oarlock::cli

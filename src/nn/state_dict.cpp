#include <cstring>
#include <set>

#include "base/error.h"
#include "base/ints.h"
#include "base/joined.h"
#include "nn/state.h"

namespace oarlock {
namespace {

std::string first_few(const std::vector<std::string>& names) {
  constexpr std::size_t kShown = 5;
  return first_few_joined(names, kShown, [](const std::string& name) { return "'" + name + "'"; });
}

/// Names with dots in them can collide with the paths of sublayers.
std::set<std::string> distinct_names(const NamedParameters& state) {
  std::set<std::string> names;
  for (const auto& entry : state) {
    if (!names.insert(entry.first).second) fail("two parameters are called '{}'", entry.first);
  }
  return names;
}

UnmatchedKeys unmatched_keys(const NamedParameters& state, const StateDict& values) {
  const std::set<std::string> names = distinct_names(state);
  UnmatchedKeys keys;
  for (const auto& entry : state) {
    if (!values.contains(entry.first)) keys.missing.push_back(entry.first);
  }
  for (const auto& entry : values) {
    if (!names.contains(entry.first)) keys.unexpected.push_back(entry.first);
  }
  return keys;
}

void refuse_unmatched(const UnmatchedKeys& keys) {
  std::string problems;
  if (!keys.missing.empty()) problems += "; it lacks " + first_few(keys.missing);
  if (!keys.unexpected.empty()) problems += "; nothing is called " + first_few(keys.unexpected);
  if (!problems.empty()) fail("the state dict does not fit{}", problems);
}

Tensor fitted(const std::string& name, const Parameter& parameter, const Tensor& value) {
  if (!value.defined()) fail("the state dict's '{}' holds nothing", name);
  if (!fits(value, parameter)) {
    fail("'{}' is {}{}, but the state dict has {}{}", name, to_string(parameter.dtype()),
         to_string(parameter.shape()), to_string(value.dtype()), to_string(value.shape()));
  }
  return value.converted(parameter.dtype());
}

bool same_bytes(const Tensor& a, const Tensor& b) {
  return a.bytes() == b.bytes() &&
         (a.bytes() == 0 || std::memcmp(a.data(), b.data(), a.bytes()) == 0);
}

}  // namespace

bool fits(const Tensor& value, const Parameter& parameter) {
  const bool convertible = (is_floating(value.dtype()) && is_floating(parameter.dtype())) ||
                           (is_integer(value.dtype()) && is_integer(parameter.dtype()));
  return value.shape() == parameter.shape() && (value.dtype() == parameter.dtype() || convertible);
}

StateDict read_state(const NamedParameters& state) {
  distinct_names(state);
  StateDict values;
  for (const auto& [name, parameter] : state) values.emplace(name, parameter.value());
  return values;
}

UnmatchedKeys write_state(const NamedParameters& state, const StateDict& values, bool strict,
                          const std::set<std::string>& given_away) {
  UnmatchedKeys keys = unmatched_keys(state, values);
  if (strict) refuse_unmatched(keys);

  struct Change {
    std::string name;
    Parameter parameter;
    Tensor value;
  };
  std::vector<Change> changes;
  std::map<std::string, std::size_t> first_change;
  for (const auto& [name, parameter] : state) {
    const auto given = values.find(name);
    if (given == values.end()) continue;
    changes.push_back({name, parameter, fitted(name, parameter, given->second)});
    const auto known = first_change.emplace(parameter.name(), changes.size() - 1).first;
    const Change& first = changes[known->second];
    if (&first != &changes.back() && !same_bytes(first.value, changes.back().value)) {
      fail("'{}' and '{}' are one parameter, but the state dict has two values", first.name, name);
    }
  }
  for (const auto& [name, parameter, value] : changes) {
    const bool is_own = given_away.contains(name) || value.dtype() != values.at(name).dtype();
    adopt_value(parameter, is_own ? value : value.clone());
  }
  return keys;
}

}  // namespace oarlock

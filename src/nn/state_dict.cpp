#include <algorithm>
#include <set>

#include "base/available_memory.h"
#include "base/error.h"
#include "base/file_pages.h"
#include "base/host_tensors.h"
#include "base/ints.h"
#include "base/joined.h"
#include "nn/state.h"
#include "oarlock/out_of_memory.h"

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

Ints shape_of(const Tensor& value, bool is_transposed) {
  return is_transposed ? Ints(value.shape().rbegin(), value.shape().rend()) : value.shape();
}

/// A value that a parameter is about to get.
struct Change {
  std::string name;
  Parameter parameter;
  Tensor given;
  bool is_transposed = false;

  /// The value in the parameter's layout and in `dtype`, in storage of its own.
  Tensor copy_as(DType dtype) const {
    Tensor value = (is_transposed ? transposed(given) : given).converted(dtype);
    if (value.data() == given.data()) value = value.clone();
    release_file_pages(given.data(), given.bytes());
    return value;
  }

  DType stored_dtype() const {
    return stays_narrow(parameter, given.dtype()) ? given.dtype() : parameter.dtype();
  }
  std::int64_t bytes() const {
    return given.size() * static_cast<std::int64_t>(size_of(stored_dtype()));
  }
};

void expect_fit(const Change& change) {
  const auto& [name, parameter, value, is_transposed] = change;
  if (!value.defined()) fail("the state dict's '{}' holds nothing", name);
  if (!fits(value, parameter, is_transposed)) {
    fail("'{}' is {}{}, but the state dict has {}{}", name, to_string(parameter.dtype()),
         to_string(parameter.shape()), to_string(value.dtype()),
         to_string(shape_of(value, is_transposed)));
  }
  // An integer may be too large for its parameter, which only converting it shows.
  if (is_integer(value.dtype())) value.converted(parameter.dtype());
}

void expect_same_value(const Change& first, const Change& second) {
  const Tensor a = first.copy_as(first.parameter.dtype());
  const Tensor b = second.copy_as(second.parameter.dtype());
  if (!same_bytes(a, b)) {
    fail("'{}' and '{}' are one parameter, but the state dict has two values", first.name,
         second.name);
  }
}

// Running out of memory halfway would leave some parameters changed.
void expect_room(const std::vector<Change>& changes) {
  std::int64_t growth = 0;
  std::int64_t largest = 0;
  for (const Change& change : changes) {
    largest = std::max(largest, change.bytes());
    if (!change.parameter.is_initialized()) growth += change.bytes();
  }
  if (growth + largest < kLeastCheckedBytes) return;
  const AvailableMemory available = available_memory();
  if (growth + largest <= available.bytes) return;
  throw OutOfMemory(fmt::format("out of memory: loading needs {}, but only {} are available {}",
                                show_bytes(growth + largest), show_bytes(available.bytes),
                                available.where));
}

}  // namespace

bool fits(const Tensor& value, const Parameter& parameter, bool is_transposed) {
  const bool convertible = (is_floating(value.dtype()) && is_floating(parameter.dtype())) ||
                           (is_integer(value.dtype()) && is_integer(parameter.dtype()));
  return shape_of(value, is_transposed) == parameter.shape() &&
         (value.dtype() == parameter.dtype() || convertible);
}

StateDict read_state(const NamedParameters& state) {
  distinct_names(state);
  StateDict values;
  for (const auto& [name, parameter] : state) values.emplace(name, parameter.value());
  return values;
}

UnmatchedKeys write_state(const NamedParameters& state, const StateDict& values, bool strict,
                          const std::set<std::string>& transposes) {
  UnmatchedKeys keys = unmatched_keys(state, values);
  if (strict) refuse_unmatched(keys);

  std::vector<Change> changes;
  std::map<std::string, std::size_t> first_change;
  for (const auto& [name, parameter] : state) {
    const auto given = values.find(name);
    if (given == values.end()) continue;
    const Change change{name, parameter, given->second, transposes.contains(name)};
    expect_fit(change);
    const auto [first, is_new] = first_change.emplace(parameter.name(), changes.size());
    if (!is_new) expect_same_value(changes[first->second], change);
    // Two parameters of one name may still have a value each.
    if (is_new || changes[first->second].parameter != parameter) changes.push_back(change);
  }
  expect_room(changes);
  for (const Change& change : changes) {
    adopt_loaded_value(change.parameter, change.copy_as(change.stored_dtype()));
  }
  return keys;
}

}  // namespace oarlock

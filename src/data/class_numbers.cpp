#include "data/class_numbers.h"

#include <charconv>
#include <map>

#include "base/error.h"
#include "base/ints.h"
#include "data/unicode.h"

namespace oarlock::io {

std::optional<std::int64_t> number_named(const std::string& name) {
  std::int32_t number = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), number);
  if (error != std::errc() || end != name.data() + name.size()) return std::nullopt;
  return number;
}

Ints displaced_numbers(const std::vector<std::string>& classes) {
  Ints numbers;
  for (const std::string& name : classes) {
    const std::optional<std::int64_t> number = number_named(name);
    if (!number) return {};
    numbers.push_back(*number);
  }
  return numbers == iota(std::ssize(numbers)) ? Ints() : numbers;
}

Tensor positions_among(const Ints& numbers, const Tensor& labels) {
  std::map<double, std::int64_t> known = {
      {kIgnoredLabel, static_cast<std::int64_t>(kIgnoredLabel)}};
  std::vector<std::string> names;
  for (const std::int64_t number : numbers) {
    known[static_cast<double>(number)] = std::ssize(names);
    names.push_back(std::to_string(number));
  }
  Tensor positions = Tensor::uninitialized(labels.shape(), int64);
  for (std::int64_t i = 0; i < labels.size(); ++i) {
    const double label = labels.at(i);
    const auto found = known.find(label);
    if (found == known.end() || found->first != label) {
      fail("the label {:g} is none of the classes {}", label, listed(names));
    }
    positions.span<std::int64_t>()[i] = found->second;
  }
  return positions;
}

}  // namespace oarlock::io

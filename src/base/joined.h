#pragma once

#include <functional>
#include <string>
#include <utility>

namespace oarlock {

/// What `show` makes of each item, with commas between.
template <class Items, class Show = std::identity>
std::string joined(Items&& items, Show show = {}) {
  std::string text;
  const char* separator = "";
  for (const auto& item : items) {
    text.append(std::exchange(separator, ", ")).append(std::invoke(show, item));
  }
  return text;
}

/// The same for the first few, and then a count of the others.
template <class Items, class Show>
std::string first_few_joined(const Items& items, std::size_t most, Show show) {
  if (items.size() <= most) return joined(items, show);
  return joined(Items(items.begin(), items.begin() + most), show) + " and " +
         std::to_string(items.size() - most) + " more";
}

}  // namespace oarlock

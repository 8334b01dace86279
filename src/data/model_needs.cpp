#include "data/model_needs.h"

#include <algorithm>

#include "data/class_numbers.h"

namespace oarlock::io {

std::vector<std::string> ModelNeeds::classes_for(std::vector<std::string> names) const {
  const auto is_known = [&](const std::string& name) {
    return std::ranges::count(class_labels, name) > 0;
  };
  if (class_labels.empty() || names.empty()) return names;
  return takes_other_classes && !std::ranges::all_of(names, is_known) ? names : class_labels;
}

std::vector<std::string> ModelNeeds::numbered_classes() const {
  if (takes_other_classes || displaced_numbers(class_labels).empty()) return {};
  return class_labels;
}

}  // namespace oarlock::io

#include "report/entities.h"

#include <algorithm>
#include <string_view>

namespace oarlock::report {
namespace {

bool is_one_of(char letter, std::string_view letters) {
  return letters.find(letter) != std::string_view::npos;
}

bool marks_entity(const std::string& tag) {
  return tag.size() > 2 && tag[1] == '-' && is_one_of(tag[0], "BIESLU");
}

struct Entity {
  std::string type;
  std::size_t first = 0;
  std::size_t last = 0;
  bool operator==(const Entity&) const = default;
};

std::vector<Entity> entities_in(const std::vector<std::string>& tags, const Ints& sentence) {
  std::vector<Entity> found;
  bool may_continue = false;
  for (std::size_t at = 0; at < sentence.size(); ++at) {
    const std::string tag = name_of_class(tags, sentence[at]);
    if (!marks_entity(tag)) {
      may_continue = false;
      continue;
    }
    const std::string type = tag.substr(2);
    if (may_continue && is_one_of(tag[0], "IEL") && found.back().type == type) {
      found.back().last = at;
    } else {
      found.push_back({type, at, at});
    }
    may_continue = is_one_of(tag[0], "BI");
  }
  return found;
}

}  // namespace

bool are_entity_tags(const std::vector<std::string>& names) {
  return std::ranges::any_of(names, marks_entity) &&
         std::ranges::all_of(names,
                             [](const auto& tag) { return tag == "O" || marks_entity(tag); });
}

void tally_entities(const std::vector<std::string>& tags, const Ints& labels, const Ints& answers,
                    std::map<std::string, Tally>& types) {
  const std::vector<Entity> labelled = entities_in(tags, labels);
  for (const Entity& entity : labelled) ++types[entity.type].labelled;
  for (const Entity& entity : entities_in(tags, answers)) {
    types[entity.type] += {.answered = 1, .right = std::ranges::count(labelled, entity)};
  }
}

}  // namespace oarlock::report

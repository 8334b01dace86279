// Gives one name to the symbols that some op requires to be equal, so that later passes see equal
// shapes as equal. It waits until the program is pruned: before that, the surviving name might
// belong to a feed that this run does not need.

#include <map>

#include "passes/pass.h"

namespace oarlock::passes {

void unify_sizes(const Context& pass) {
  std::map<std::string, std::string> replacements;
  const auto representative = [&](std::string name) {
    for (auto next = replacements.find(name); next != replacements.end();
         next = replacements.find(name)) {
      name = next->second;
    }
    return name;
  };
  for (const ir::Node& node : pass.graph.nodes) {
    for (const ir::Requirement& requirement : node.requirements) {
      if (requirement.relation != ir::Requirement::Relation::equal) continue;
      const std::string left = representative(requirement.left.symbol_name());
      const std::string right = representative(requirement.right.symbol_name());
      if (!left.empty() && !right.empty() && left != right) replacements[right] = left;
    }
  }
  if (replacements.empty()) return;
  pass.rewrote(std::ssize(replacements));
  for (ir::Value& value : pass.graph.values) {
    for (Dim& size : value.type.shape) {
      size = size.substitute(
          [&](const std::string& name) { return Dim::symbol(representative(name)); });
    }
  }
}

}  // namespace oarlock::passes

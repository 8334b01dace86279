#pragma once

#include <string>
#include <utility>
#include <vector>

namespace oarlock::folders {

/// Pairs of a part of a name and what replaces it, which apply in order.
using Renames = std::vector<std::pair<std::string, std::string>>;

/// PEFT goes by the names of a library's modules, and a network by those of the weights in files.
struct ModuleNames {
  /// What the library's model lacks at the front, such as "bert." where it has no head.
  std::string prefix{};
  Renames renames{};

  /// What PEFT calls this layer or weight.
  std::string operator()(std::string name) const {
    if (name.starts_with(prefix)) name.erase(0, prefix.size());
    for (const auto& [from, to] : renames) {
      if (const std::size_t at = name.find(from); at != std::string::npos)
        name.replace(at, from.size(), to);
    }
    return name;
  }
};

/// What a PEFT folder has to do with the model that it adapts.
struct PeftBase {
  /// As the user named it. If it is a folder, its tokenizer and template travel with the adapter.
  std::string name{};
  /// Each of its matrices has the layout of its file. In other models, Linear layers hold theirs
  /// transposed.
  bool is_decoder = false;
  /// For writing. A folder whose names keep the prefix, or lack the renames, loads too.
  ModuleNames modules{};
};

}  // namespace oarlock::folders

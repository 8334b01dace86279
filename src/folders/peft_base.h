#pragma once

#include <string>

namespace oarlock::folders {

/// What a PEFT folder has to do with the model that it adapts.
struct PeftBase {
  /// As the user named it. If it is a folder, its tokenizer and template travel with the adapter.
  std::string name{};
  /// Each of its matrices has the layout of its file. In other models, Linear layers hold theirs
  /// transposed.
  bool is_decoder = false;
  /// What the library's model lacks at the front of the network's names, such as "bert." where it
  /// has no head. A folder whose names have it loads too.
  std::string prefix{};
};

}  // namespace oarlock::folders

#pragma once

#include <string>
#include <string_view>

namespace oarlock::ir {

/// A line of the user's code. `file` lives as long as the process.
struct Location {
  const char* file = nullptr;
  int line = 0;

  /// For file names that are not literals, such as Python's.
  static Location interned(std::string_view file, int line);
};

/// "file:line", or "".
std::string describe(const Location& location);

/// The user's line that this thread last passed through: Operand and CallSite note it.
Location current_location();
void set_current_location(Location location);

/// Lets a language binding name its own user's line. An empty answer falls back to the C++ one.
void set_location_provider(Location (*provider)());

}  // namespace oarlock::ir

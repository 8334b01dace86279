#include "ir/location.h"

#include <atomic>
#include <mutex>
#include <set>

#include "oarlock/variable.h"

namespace oarlock {
namespace {

thread_local ir::Location noted;
std::atomic<ir::Location (*)()> location_provider{nullptr};

bool is_users_file(std::string_view file) {
  constexpr std::string_view kThisFile = __FILE__;
  constexpr std::string_view kLibrary = kThisFile.substr(0, kThisFile.rfind("ir/location.cpp"));
  // An Operand that is made inside std::vector or std::optional sees the standard library's file.
  return !file.starts_with(kLibrary) && file.find("/include/c++/") == std::string_view::npos &&
         file.find("include/oarlock/") == std::string_view::npos;
}

}  // namespace

CallSite::CallSite(std::source_location where) {
  if (is_users_file(where.file_name())) noted = {where.file_name(), static_cast<int>(where.line())};
}

namespace ir {

Location Location::interned(std::string_view file, int line) {
  static std::mutex mutex;
  static std::set<std::string, std::less<>> files;
  const std::lock_guard lock(mutex);
  return {files.emplace(file).first->c_str(), line};
}

std::string describe(const Location& location) {
  if (location.file == nullptr) return "";
  // A node of an imported graph has a name, but no line.
  return location.file + (location.line == 0 ? "" : ":" + std::to_string(location.line));
}

Location current_location() {
  const auto provider = location_provider.load();
  const Location provided = provider != nullptr ? provider() : Location{};
  return provided.file != nullptr ? provided : noted;
}

void set_current_location(Location location) { noted = location; }

void set_location_provider(Location (*provider)()) { location_provider = provider; }

}  // namespace ir
}  // namespace oarlock

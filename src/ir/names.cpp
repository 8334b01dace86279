#include "ir/names.h"

#include <unordered_map>

#include "base/guard_stack.h"
#include "oarlock/parameter.h"
#include "oarlock/unique_name.h"

namespace oarlock {
namespace {

using Counts = std::unordered_map<std::string, std::int64_t>;

GuardStack<std::shared_ptr<Counts>>& guards() {
  static GuardStack<std::shared_ptr<Counts>> stack;
  return stack;
}

std::string next_name(Counts& counts, const std::string& stem) {
  return stem + "_" + std::to_string(counts[stem]++);
}

}  // namespace

std::string ir::process_unique_name(const std::string& stem) {
  static std::mutex mutex;
  static Counts counts;
  const std::lock_guard lock(mutex);
  return next_name(counts, stem);
}

std::string unique_name(const std::string& stem) {
  const auto guarded = guards().top();
  return guarded ? next_name(**guarded, stem) : ir::process_unique_name(stem);
}

UniqueNameGuard::UniqueNameGuard() : token_(guards().push(std::make_shared<Counts>())) {}

UniqueNameGuard::~UniqueNameGuard() { guards().pop(token_); }

}  // namespace oarlock

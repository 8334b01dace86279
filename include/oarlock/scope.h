#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "oarlock/tensor.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

namespace runtime {
struct OARLOCK_HIDDEN Access;
class OARLOCK_HIDDEN StateTable;
}  // namespace runtime

/// The values of state slots, by name. Copies of a Scope are the same scope.
class Scope {
 public:
  Scope();

  bool has(const std::string& name) const;
  std::vector<std::string> names() const;
  /// A copy of the value.
  Tensor get(const std::string& name) const;
  /// Stores a copy. A value that is already there fixes the shape and the dtype.
  void set(const std::string& name, const Tensor& value) const;

  friend bool operator==(const Scope&, const Scope&) = default;

 private:
  friend struct runtime::Access;
  std::shared_ptr<runtime::StateTable> table_;
};

/// The innermost guard's scope on this thread, or else the process's own.
Scope global_scope();

class ScopeGuard {
 public:
  explicit ScopeGuard(const Scope& scope);
  ~ScopeGuard();
  ScopeGuard(const ScopeGuard&) = delete;
  ScopeGuard& operator=(const ScopeGuard&) = delete;

 private:
  std::uint64_t token_;
};

}  // namespace oarlock

OARLOCK_API_END

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "oarlock/parameter.h"
#include "oarlock/variable.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

/// The part of a training step that an op belongs to.
enum class Role : std::uint8_t { forward, backward, optimize, schedule };

std::string_view to_string(Role role);

/// A description of one op in a program.
struct Operation {
  std::string type;
  Role role = Role::forward;
  Variables inputs;
  Variables outputs;
  /// Its line in the program's text.
  std::string text;
  /// "file:line" of the user's code that made it, or "".
  std::string location;
  /// Identifies the op, in its program and that program's clones.
  std::uint64_t serial = 0;
};

/// What `Program::prune` is to keep: a variable, a variable's name, or an op.
using Target = std::variant<Variable, std::string, Operation>;

/// A graph of ops. Copies of a Program are the same program; `clone` makes another.
class Program {
 public:
  Program();

  /// With `for_test`, drops the backward, optimize and schedule ops, except those that a forward op
  /// depends on. Dropout and batch norm switch to eval unless their mode was given explicitly, and
  /// running statistics no longer change.
  Program clone(bool for_test = false) const;

  /// A clone with only what `targets` need.
  Program prune(const std::vector<Target>& targets) const;

  std::vector<Operation> ops() const;
  Variables list_vars() const;
  std::vector<Parameter> all_parameters() const;
  bool has_var(const std::string& name) const;
  Variable var(const std::string& name) const;

  friend bool operator==(const Program&, const Program&) = default;

 private:
  friend struct ir::Access;
  explicit Program(std::shared_ptr<ir::Graph> graph) : graph_(std::move(graph)) {}
  std::shared_ptr<ir::Graph> graph_;
};

/// The text form: one op a line. It is for reading and for tests, not for storage.
std::string to_string(const Program& program);

/// Where ops go: the innermost guard's program on this thread, or else the process's own.
Program default_main_program();
Program default_startup_program();

/// Sends this thread's ops to `main`, and new parameters' initializers to `startup`.
class ProgramGuard {
 public:
  explicit ProgramGuard(const Program& main, const std::optional<Program>& startup = {});
  ~ProgramGuard();
  ProgramGuard(const ProgramGuard&) = delete;
  ProgramGuard& operator=(const ProgramGuard&) = delete;

 private:
  std::uint64_t token_;
};

/// Treats all code as if it stood under a guard of the default programs, as Paddle does.
void enable_static(bool enabled = true);

/// Declares a feed. -1 is a free size; a name such as "B" is a free size that feeds can share.
Variable data(const std::string& name, const Shape& shape, DType dtype = float32, CallSite = {});

/// Restarts the random streams: what is built from here on draws the same numbers each time.
void seed(std::uint64_t value);

}  // namespace oarlock

OARLOCK_API_END

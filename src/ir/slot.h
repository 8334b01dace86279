#pragma once

#include <memory>
#include <string>

#include "oarlock/parameter.h"

namespace oarlock {
class Cell;
struct Origin;
}  // namespace oarlock

namespace oarlock::ir {

/// What a network's ops read in the place of a slot's own value, such as its sum with an adapter.
class Overlay {
 public:
  virtual ~Overlay() = default;
  virtual Variable over(const Variable& stored) const = 0;
};

/// Named state that outlasts a run. Within a program, the name is the slot's identity.
struct Slot {
  enum class Kind : std::uint8_t {
    weight,
    state,
    /// Starts at zero by itself, and goes up by one in each run that reads it.
    run_counter,
  };

  std::string name;
  Ints shape;
  DType dtype = float32;
  Kind kind = Kind::state;
  ParamAttr attr;
  /// The slot's own storage, which every scope binds. Without one, each scope keeps a value.
  std::shared_ptr<Cell> cell;
  /// For a lazy slot: its first value, in a program of its own that runs when the value is needed.
  Variable first_value;
  /// For a slot that was made under a program guard: the startup program that sets it.
  std::weak_ptr<Graph> startup;
  /// For an imported parameter: where in its file it came from.
  std::shared_ptr<const Origin> origin;
  std::shared_ptr<const Overlay> overlay;
};

using SlotPtr = std::shared_ptr<Slot>;

}  // namespace oarlock::ir

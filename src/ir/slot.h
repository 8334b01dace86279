#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "oarlock/parameter.h"

namespace oarlock {
struct Origin;
}  // namespace oarlock

namespace oarlock::ir {

/// What the replicas of data-parallel programs hold of a cell's value.
class Spread {
 public:
  virtual ~Spread() = default;
  /// Makes the cell's own buffer the whole value. An error if other processes hold some of it.
  virtual void collect(const Tensor& own) const = 0;
};

/// Holds a slot's buffer. A run keeps its own reference, so replacing the buffer is always safe.
class Cell {
 public:
  Tensor get() const {
    const std::lock_guard lock(mutex_);
    if (spread_) spread_->collect(tensor_);
    return tensor_;
  }
  void set(Tensor tensor, std::shared_ptr<Spread> spread = {}) {
    const std::lock_guard lock(mutex_);
    tensor_ = std::move(tensor);
    narrowed_ = {};
    spread_ = std::move(spread);
  }
  /// Says that `source` was written in place, so that nothing made from the old value is used.
  void overwritten(const Tensor& source) {
    const std::lock_guard lock(mutex_);
    if (source.data() != tensor_.data()) return;
    narrowed_ = {};
    spread_.reset();
  }

  bool has_value() const {
    const std::lock_guard lock(mutex_);
    return tensor_.defined() || spread_;
  }
  /// The buffer as it is. Of a value that is spread, that may be a part, or nothing.
  Tensor own() const {
    const std::lock_guard lock(mutex_);
    return tensor_;
  }
  std::shared_ptr<Spread> spread() const {
    const std::lock_guard lock(mutex_);
    return spread_;
  }

  /// The value in 16 bits, for mixed precision; undefined if the value has changed since.
  Tensor narrowed() const {
    const std::lock_guard lock(mutex_);
    return narrowed_;
  }
  /// Does nothing if `source` has been replaced meanwhile.
  void set_narrowed(Tensor narrowed, const Tensor& source) {
    const std::lock_guard lock(mutex_);
    if (source.data() == tensor_.data()) narrowed_ = std::move(narrowed);
  }

 private:
  mutable std::mutex mutex_;
  Tensor tensor_;
  Tensor narrowed_;
  std::shared_ptr<Spread> spread_;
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
  /// For a weight's 16-bit copy, which only compiled graphs use: the weight, whose cell holds both.
  std::shared_ptr<Slot> master;
  /// For an imported parameter: where in its file it came from.
  std::shared_ptr<const Origin> origin;
};

using SlotPtr = std::shared_ptr<Slot>;

}  // namespace oarlock::ir

#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/weak_table.h"
#include "base/weight_format.h"
#include "device/device.h"

namespace oarlock {

class Cell;

/// A number that the process has not given out before, for identities and versions.
std::uint64_t next_serial();

/// The cells in which the replicas of data-parallel programs hold one cell's value.
class ReplicaCopies {
 public:
  virtual ~ReplicaCopies() = default;
  /// One of them that has the whole value. An error if other processes hold some of it.
  virtual Cell& whole() const = 0;
};

/// Buffers that were computed from cells: a weight that is packed or narrowed, for example.
class DerivedForm {
 public:
  std::uint64_t id() const { return id_; }

  /// Appends the buffers to `into`, if they were computed from this version of their sources.
  bool find(std::uint64_t version, std::vector<DeviceBuffer>& into) const;
  /// Gives up the buffers. Returns them, to be overwritten, unless a run is still reading them.
  std::vector<DeviceBuffer> release();
  /// The buffers must be complete, since other streams may read them at once.
  void store(std::uint64_t version, std::vector<DeviceBuffer> buffers);
  /// Of whichever version.
  std::vector<DeviceBuffer> buffers() const;

 private:
  std::uint64_t id_ = next_serial();
  mutable std::mutex mutex_;
  std::optional<std::uint64_t> version_;
  std::vector<DeviceBuffer> buffers_;
};

/// Holds a slot's value: on the host until a run needs it, and then on that run's device. A run
/// keeps its own reference to the buffer, so replacing the value is always safe.
class Cell {
 public:
  struct Type {
    Ints shape;
    DType dtype = float32;
  };

  std::uint64_t id() const { return id_; }
  bool has_value() const;
  /// None without a value.
  std::optional<Type> type() const;
  /// It changes with the value. No other value of any cell has it.
  std::uint64_t version() const;

  /// The value on the host; undefined without one. It may share the cell's storage, so it must not
  /// be written, and may change with the next step.
  Tensor get() const;
  /// Takes the tensor over, without a copy.
  void set(Tensor value);

  /// Sets a float32 value that is stored as this 16-bit tensor. `get` then gives a widened copy.
  void set_narrow(Tensor stored);
  /// The same for a value of this shape, in any narrow format.
  void set_narrow(Tensor stored, WeightFormat format, Ints shape);
  /// What `set_narrow` was given, and the default for any other value.
  WeightFormat format() const;
  /// Whether the value has this type, or is narrow and is stored in it.
  bool fits(const Ints& shape, DType dtype) const;
  /// Like `get`, but it does not widen. A narrow value is never written in place.
  Tensor stored() const;

  struct Resident {
    DeviceBuffer buffer;
    std::uint64_t version = 0;
  };
  /// The value on this device, to which it moves if need be. The buffer is undefined unless the
  /// value `fits`. Asking for a narrow value in float32 widens it for good.
  Resident on(const Device& device, const Ints& shape, DType dtype);
  /// Whether the value would take none of the device's free memory.
  bool is_on(const Device& device) const;
  void set(DeviceBuffer buffer, Type type);
  /// Says that a run has written `buffer` in place. It does nothing if the value has been replaced.
  void overwritten(const DeviceBuffer& buffer);

  /// The form of this key, which is empty if it is new. It lasts as long as someone holds it.
  std::shared_ptr<DerivedForm> form(const std::string& key);

  /// From now on the replicas hold the value, until anything else sets or writes it.
  void distribute(std::shared_ptr<ReplicaCopies> copies, Type type, WeightFormat format = {});
  std::shared_ptr<ReplicaCopies> copies() const;
  /// Takes the value back from the replicas.
  void drop_copies();

 private:
  /// At most one of the first three is set.
  struct Storage {
    Tensor host{};
    DeviceBuffer buffer{};
    std::shared_ptr<ReplicaCopies> copies{};
    WeightFormat format{};
  };

  Storage storage() const;
  void replace(Storage storage, std::optional<Type> type);
  Tensor host_value() const;
  bool is_stored_as(const Ints& shape, DType dtype) const;

  std::uint64_t id_ = next_serial();
  mutable std::mutex mutex_;
  std::optional<Type> type_;
  Storage storage_;
  std::uint64_t version_ = 0;
  WeakTable<DerivedForm> forms_;
};

}  // namespace oarlock

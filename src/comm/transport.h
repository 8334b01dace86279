#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace oarlock::comm {

/// Messages between processes: all that the library asks of the MPI plug-in. Messages of one
/// sender and tag arrive in order. One thread calls at a time; errors are `std::runtime_error`s.
class Transport {
 public:
  struct Request {
    std::uintptr_t handle = 0;
    /// Of a receive: what must arrive.
    std::optional<std::size_t> bytes;
  };

  virtual ~Transport() = default;

  /// Whether the program, or `initialize`, has started MPI; and whether it has ended it.
  virtual bool initialized() const = 0;
  virtual bool finalized() const = 0;
  /// These two wait for the other processes, and are for one and the same thread.
  virtual void initialize() = 0;
  virtual void finalize() = 0;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Makes a channel apart from the program's own messages. What follows needs it to be done.
  virtual Request connect() = 0;

  /// Tags lie in [0, 32767], and a message is shorter than 2 GiB.
  virtual Request send(int peer, int tag, std::span<const std::byte> data) = 0;
  virtual Request receive(int peer, int tag, std::span<std::byte> data) = 0;
  virtual Request barrier() = 0;
  /// Moves all messages on. Once it has said yes, the request is gone.
  virtual bool done(Request& request) = 0;
  /// A short message of this tag from anyone, if one has come.
  virtual std::optional<std::string> take(int tag) = 0;
};

/// The plug-in's one symbol, a `Transport* ()`. Its number changes whenever the class does.
inline constexpr const char* kTransportSymbol = "oarlock_transport_1";

/// Opens the plug-in, for good. An error says where it was looked for.
Transport& load_transport();

}  // namespace oarlock::comm

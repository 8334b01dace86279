#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "oarlock/dtype.h"

namespace oarlock {

/// One replica's link to the others, for host memory. All replicas make the same calls in the same
/// order. A call throws `Error` if another replica has aborted, died or stalled.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// Over all processes. The replicas of one process have neighbouring ranks.
  virtual int rank() const = 0;
  virtual int size() const = 0;

  enum class Combine : std::uint8_t { sum, max, min };

  /// Works in place on `data`.
  struct Exchange {
    enum class Kind : std::uint8_t {
      /// Every replica gets the same bits.
      all_reduce,
      /// Only `root` gets the result; the others' data is undefined afterwards.
      reduce,
      broadcast,
    };
    Kind kind = Kind::all_reduce;
    void* data = nullptr;
    std::int64_t count = 0;
    /// Any for a broadcast; otherwise float32, float64, int32, int64, uint8 or bool.
    DType dtype = float32;
    Combine combine = Combine::sum;
    int root = 0;
  };

  /// The data belongs to the communicator until `finish` returns. Several exchanges may be under
  /// way, and are finished in any order that all replicas share. A steady step does not allocate.
  virtual void start(const Exchange& exchange) = 0;
  /// Waits for the exchange that was started on `data`.
  virtual void finish(const void* data) = 0;
  void run(const Exchange& exchange) {
    start(exchange);
    finish(exchange.data);
  }
  /// Moves started exchanges on, without waiting. Cheap enough to call between kernels.
  virtual void progress() {}

  /// Each replica's bytes, of any length, by rank.
  virtual std::vector<std::vector<std::byte>> all_gather(std::span<const std::byte> own) = 0;

  /// Says that this replica cannot go on, so that the others stop waiting for it. When it returns,
  /// no exchange touches this replica's data any more.
  virtual void abort(const std::string& reason) noexcept = 0;
};

}  // namespace oarlock

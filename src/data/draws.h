#pragma once

#include <cstdint>
#include <optional>

namespace oarlock::io {

/// Programs number their Philox streams from 0, so they never reach these.
enum class Stream : std::uint32_t { order = ~0U, sample = ~1U, batch = ~2U, host = ~3U };

std::uint64_t draw(std::uint64_t seed, Stream stream, std::int64_t epoch, std::uint64_t position);

/// What `random_bits` gives on this thread while the guard lives.
class DrawGuard {
 public:
  /// For the making of a batch.
  DrawGuard(std::uint64_t seed, std::int64_t epoch, std::int64_t batch);
  /// For the making of a sample. Within another sample it goes on with that one's draws, so that
  /// the augmentations of nested data sets do not repeat each other.
  explicit DrawGuard(std::int64_t sample);
  ~DrawGuard();
  DrawGuard(const DrawGuard&) = delete;
  DrawGuard& operator=(const DrawGuard&) = delete;

  struct State {
    std::uint64_t seed = 0;
    std::int64_t epoch = 0;
    Stream stream = Stream::host;
    std::uint64_t key = 0;
    std::uint64_t used = 0;
  };

 private:
  void enter(std::uint64_t seed, std::int64_t epoch, Stream stream, std::int64_t position);

  std::optional<State> outer_;
};

}  // namespace oarlock::io

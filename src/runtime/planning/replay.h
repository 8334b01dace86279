#pragma once

#include <cstdint>
#include <vector>

#include "runtime/planning/draft.h"

namespace oarlock::runtime {

/// A step of a draft, run for the first time or again.
struct Run {
  std::size_t step = 0;
  /// A replay writes new buffers, which the steps after it read in place of the first ones.
  bool is_replay = false;
};

using RunOrder = std::vector<Run>;

/// Orders in which forward activations are dropped, and made again when backward needs them.
class Replays {
 public:
  explicit Replays(const Draft& draft);

  std::size_t forward_steps() const { return turn_; }

  /// Where forward is cut into about `count` segments that keep equal amounts for backward, at
  /// places that few bytes cross. Each entry is a segment's end.
  std::vector<std::size_t> cuts(int count) const;

  /// Keeps of these segments only what later forward steps read.
  RunOrder order(const std::vector<std::size_t>& segment_ends) const;

  /// The most bytes alive at once, before any kernel works in place.
  std::int64_t peak_bytes(const RunOrder& order) const;
  /// The added work, in floating-point operations or their equivalent in memory traffic.
  double cost(const RunOrder& order) const;

  Draft apply(const RunOrder& order) const;

 private:
  static constexpr std::size_t kNoStep = -1;
  struct Life {
    std::size_t made = kNoStep;
    std::size_t last_read = 0;
    std::size_t last_forward_read = 0;
  };

  std::vector<std::int64_t> forward_bytes_alive(std::size_t Life::* until) const;
  void replay_for(const Step& reader, std::vector<bool>& missing, RunOrder& order) const;

  const Draft& draft_;
  std::vector<Life> lives_;
  /// The first step after forward has all that it keeps.
  std::size_t turn_ = 0;
};

}  // namespace oarlock::runtime

#include "data/draws.h"

#include "base/philox.h"
#include "oarlock/io.h"
#include "ops/random.h"

namespace oarlock::io {
namespace {

thread_local DrawGuard::State current;

}  // namespace

std::uint64_t draw(std::uint64_t seed, Stream stream, std::int64_t epoch, std::uint64_t position) {
  const auto words = philox(
      {seed, static_cast<std::uint32_t>(stream), static_cast<std::uint32_t>(epoch)}, position);
  return (std::uint64_t{words[0]} << 32U) | words[1];
}

DrawGuard::DrawGuard(std::uint64_t seed, std::int64_t epoch, std::int64_t batch) {
  enter(seed, epoch, Stream::batch, batch);
}

DrawGuard::DrawGuard(std::int64_t sample) {
  if (current.stream == Stream::batch) {
    enter(current.seed, current.epoch, Stream::sample, sample);
  } else if (current.stream == Stream::host) {
    enter(ops::current_seed(), 0, Stream::sample, sample);
  }
}

DrawGuard::~DrawGuard() {
  if (outer_) current = *outer_;
}

void DrawGuard::enter(std::uint64_t seed, std::int64_t epoch, Stream stream,
                      std::int64_t position) {
  outer_ = current;
  current = {seed, epoch, stream, draw(seed, stream, epoch, position)};
}

std::uint64_t random_bits() {
  if (current.stream != Stream::host) return draw(current.key, current.stream, 0, current.used++);
  return draw(ops::current_seed(), Stream::host, 0, ops::next_host_draw());
}

double random_uniform() { return static_cast<double>(random_bits() >> 11U) * 0x1p-53; }

}  // namespace oarlock::io

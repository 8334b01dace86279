#include "train/position.h"

#include <algorithm>
#include <array>
#include <utility>

#include "train/state_parts.h"

namespace oarlock::train {
namespace {

constexpr std::array<std::pair<const char*, std::int64_t Position::*>, 7> kPositionKeys = {{
    {"epoch", &Position::epoch},
    {"sample", &Position::sample},
    {"batch", &Position::batch},
    {"updates", &Position::updates},
    {"closed", &Position::epoch_ended},
    {"stopped", &Position::stopped},
    {"first_epoch", &Position::first_epoch},
}};

}  // namespace

Position::Position(const FitOptions& options, std::int64_t steps)
    : options_(options), steps_(steps), last_step_(options.num_iters) {}

std::int64_t Position::epochs() const {
  return last_step_ ? std::max<std::int64_t>(*last_step_ - 1, 0) / steps_ + 1 : options_.epochs;
}

std::int64_t Position::end_of_epoch() const {
  return last_step_ ? std::min(steps_, *last_step_ - epoch * steps_) : steps_;
}

bool Position::has_batches_left() const {
  return stopped == 0 && !finished() && (epoch + 1 < epochs() || batch < end_of_epoch());
}

bool Position::is_past_end() const {
  if (options_.num_iters) return batches > *options_.num_iters;
  return epoch > epochs() || (epoch == epochs() && sample > 0);
}

StateDict Position::state_dict() const {
  StateDict values = {{"batches", integer_tensor(batches)},
                      {"finished", integer_tensor(has_batches_left() ? 0 : 1)}};
  for (const auto& [key, member] : kPositionKeys) values[key] = integer_tensor(this->*member);
  return values;
}

void Position::restore(const StateDict& saved, const FitData& data) {
  for (const auto& [key, member] : kPositionKeys) this->*member = integer_at(saved, key);
  if (!data.order_mismatch(saved).empty()) sample = batch = 0;
  // The epoch may have been begun with another batch size, or another number of ranks.
  if (sample > 0)
    batch = steps_ - (epoch_ended != 0 ? 0 : data.train().steps_left(first_epoch + epoch, sample));
  // The earliest checkpoints do not have this count.
  batches = saved.contains("batches") ? integer_at(saved, "batches") : steps_done();
  if (options_.num_iters) last_step_ = *options_.num_iters - (batches - steps_done());
}

}  // namespace oarlock::train

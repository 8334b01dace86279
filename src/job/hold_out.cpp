#include "job/hold_out.h"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "base/ints.h"
#include "data/indices.h"

namespace oarlock::job {
namespace {

/// Takes evenly spaced samples from all of them in the order of their labels. That keeps the share
/// of each class, and the spread of amounts.
Ints evenly_by_label(Ints order, const Tensor& labels, std::int64_t count) {
  std::ranges::stable_sort(order, {}, [&](std::int64_t sample) { return labels.at(sample); });
  const bool has_classes = is_integer(labels.dtype());
  std::map<double, std::int64_t> left;
  for (std::int64_t i = 0; has_classes && i < labels.size(); ++i) ++left[labels.at(i)];
  const double spacing = static_cast<double>(order.size()) / static_cast<double>(count);
  Ints chosen;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t sample = order[static_cast<std::size_t>((i + 0.5) * spacing)];
    // A class that training never sees cannot be learnt.
    if (!has_classes || left[labels.at(sample)]-- > 1) chosen.push_back(sample);
  }
  return chosen;
}

/// Leaves out evenly spaced samples, since they are in the order of their labels.
Ints thinned(const Ints& samples, std::int64_t multiple) {
  const std::int64_t count = std::ssize(samples) / multiple * multiple;
  Ints kept;
  for (std::int64_t i = 0; i < count; ++i) {
    kept.push_back(samples[(2 * i + 1) * std::ssize(samples) / (2 * count)]);
  }
  return kept;
}

class Remainder : public io::Dataset {
 public:
  Remainder(io::DatasetPtr whole, Ints held_out)
      : whole_(std::move(whole)), kept_before_(std::move(held_out)) {
    std::ranges::sort(kept_before_);
    for (std::int64_t i = 0; i < std::ssize(kept_before_); ++i) kept_before_[i] -= i;
  }

  std::int64_t size() const override { return whole_->size() - std::ssize(kept_before_); }
  io::Fields batch(const Ints& indices) const override { return whole_->batch(in_whole(indices)); }
  std::optional<std::uint32_t> checksum() const override {
    return io::Subset(whole_, in_whole(iota(size()))).checksum();
  }

 private:
  Ints in_whole(Ints indices) const {
    io::check_indices(indices, size());
    for (std::int64_t& index : indices) {
      index += std::ranges::upper_bound(kept_before_, index) - kept_before_.begin();
    }
    return indices;
  }

  io::DatasetPtr whole_;
  /// For each held-out sample in ascending order, how many of the others come before it.
  Ints kept_before_;
};

}  // namespace

io::DatasetPtr all_but(io::DatasetPtr whole, Ints held_out) {
  return std::make_shared<Remainder>(std::move(whole), std::move(held_out));
}

std::optional<double> usual_share(std::int64_t samples) {
  if (samples < 50) return std::nullopt;
  if (samples < 10'000) return 0.15;
  return samples < 100'000 ? 0.1 : 0.05;
}

Ints HoldOut::choose(const Tensor& labels) const {
  const std::int64_t samples = labels.shape().front();
  const std::optional<double> wanted = share ? share : usual_share(samples);
  if (!wanted) return {};
  const std::int64_t count = io::held_out_count(samples, *wanted);
  // No epoch has this number, so the choice is unrelated to any epoch's order.
  Ints order = io::permutation(samples, seed, -1);
  if (stratified && labels.size() == samples) {
    return thinned(evenly_by_label(std::move(order), labels, count), multiple);
  }
  return {order.begin(), order.begin() + (stratified ? count / multiple * multiple : count)};
}

}  // namespace oarlock::job

#pragma once

#include <cstdint>
#include <optional>

#include "oarlock/io.h"

namespace oarlock::job {

/// Which samples are held out of training, to evaluate on.
struct HoldOut {
  /// By default `usual_share`.
  std::optional<double> share{};
  bool stratified = false;
  std::uint64_t seed = 0;
  /// A stratified split takes a multiple of this, for a model with a fixed batch size.
  std::int64_t multiple = 1;

  /// Unless it is stratified, these are the samples that `FitOptions::eval_split` takes. `labels`
  /// has a row for each sample; only a lone number in each can be stratified by.
  Ints choose(const Tensor& labels) const;
};

/// None if so few samples would tell nothing, and training needs them all.
std::optional<double> usual_share(std::int64_t samples);

/// The other samples, in their order. Unlike a `Subset`, it stores no index for each of them.
io::DatasetPtr all_but(io::DatasetPtr whole, Ints held_out);

}  // namespace oarlock::job

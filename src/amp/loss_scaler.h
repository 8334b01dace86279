#pragma once

#include "amp/config.h"
#include "optim/wrapper.h"

namespace oarlock::amp {

/// The loss scale and its counters, and the ops that use and move them.
class LossScaler {
 public:
  /// Its state lives where `weight` does.
  LossScaler(const Scaling& scaling, const Parameter& weight);

  const Parameter& scale() const { return scale_; }
  NamedParameters state() const;

  /// The same update with true gradients, on the further condition that all of them are finite.
  optimizer::Update unscale(const optimizer::Update& update) const;

 private:
  void advance(const Variable& finite, const Variable& condition) const;

  Scaling scaling_;
  Parameter scale_;
  /// Updates in a row that were finite, or overflowed, since the scale last moved.
  Parameter good_;
  Parameter bad_;
  /// Overflows in a row at a scale that can fall no further.
  Parameter hopeless_;
};

}  // namespace oarlock::amp

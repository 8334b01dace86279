#pragma once

#include "base/function_ref.h"
#include "oarlock/io.h"

/// How a checkpoint, or another rank, recognises a data set.
namespace oarlock::io {

/// A data set whose code may draw from generators that the library does not control.
class Rewindable {
 public:
  virtual ~Rewindable() = default;
  /// Calls `read`, and then puts those generators back where they were.
  virtual void rewind_after(FunctionRef<void()> read) const = 0;
};

/// The data set's own checksum; then, of some evenly spaced samples, one of the numbers of those
/// that cannot be read, and one for each field. The first covers all that is stored; the others
/// cover how it is read, and data sets that users define. An entry is negative where there is no
/// checksum, or where a field changes between readings, as it does under augmentation with a
/// generator of the user's own.
Ints fingerprint(const Dataset& dataset);

/// Whether two fingerprints agree wherever both have a checksum.
bool may_be_same_data(const Ints& a, const Ints& b);

}  // namespace oarlock::io

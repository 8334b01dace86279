#pragma once

#include "oarlock/io.h"

/// How a checkpoint, or another rank, recognises a data set.
namespace oarlock::io {

/// The data set's own checksum, and then one for each field over a few evenly spaced samples. The
/// first covers all that is stored; the others cover how it is read, and data sets that users
/// define. An entry is negative where there is no checksum, or where a field changes between
/// readings, as it does under augmentation with a generator of the user's own.
Ints fingerprint(const Dataset& dataset);

/// Whether two fingerprints agree wherever both have a checksum.
bool may_be_same_data(const Ints& a, const Ints& b);

}  // namespace oarlock::io

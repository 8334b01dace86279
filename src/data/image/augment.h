#pragma once

#include "oarlock/io/image.h"

namespace oarlock::io {

/// Cuts a random part out of an image of any size, and resizes it to `shape`, which is [C, H, W].
/// Only photos are also mirrored, and cut deeply: that would change what a digit, a sign or a scan
/// shows. Images count as photos if the shape is in colour and at least 64 pixels a side.
Transform random_view(const Ints& shape, const ImageFit& fit);

}  // namespace oarlock::io

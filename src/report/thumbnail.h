#pragma once

#include <string>

#include "oarlock/tensor.h"

namespace oarlock::report {

/// An image, uint8 [C, H, W] with one or three channels, shrunk to fit a page, as a `data:` URL.
std::string thumbnail_url(const Tensor& image);

}  // namespace oarlock::report

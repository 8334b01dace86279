#pragma once

#include <cstdint>

#include "backends/cpu/kernels/conv/conv.h"
#include "base/parallel.h"

namespace oarlock::cpu {

/// A matrix with a row for each of some output pixels: what that pixel reads, as [tap][channel].
struct Patches {
  Range pixels;
  float* data = nullptr;
  std::int64_t stride = 0;
};

/// The least stride that `gather_patches` needs for vectors of `lanes`: it copies whole ones.
std::int64_t patch_stride(const ConvShape& shape, std::int64_t lanes);

/// `inside` has a value for each float of a padded input row, and a vector more: 1 in the image
/// and 0 in the padding.
void gather_patches(const ConvShape& shape, const float* x, const float* inside,
                    const Patches& patches);

/// Adds the patches to `dx`, but only to `rows` of it, which count through the whole batch.
void scatter_patches(const ConvShape& shape, const Patches& patches, Range rows, float* dx);

}  // namespace oarlock::cpu

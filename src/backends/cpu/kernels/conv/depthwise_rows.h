#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backends/cpu/kernels/conv/conv.h"

// The SIMD loops of depthwise convolution. They work on staged rows: copies with zeros around
// them and with their channels filled up to whole vectors, so that no read is an edge.
namespace oarlock::cpu {

/// clip(affine(x)).
struct Activation {
  ChannelAffine affine;
  Clip clip;
};

/// Copies `pixels` dense pixels of activation(from) to `to`, where they lie `pitch` apart.
void stage_row(const float* from, std::int64_t pixels, std::int64_t channels, Activation activation,
               float* to, std::int64_t pitch);

struct DepthwiseTap {
  const float* staged;  ///< what the first pixel of the row reads
  float* weights;       ///< or, for the weight gradient, their sums
};

/// Memory that is needed next, to be fetched at an even pace behind the arithmetic.
using RowLookahead = std::array<std::span<const float>, 3>;

struct DepthwiseRow {
  std::span<const DepthwiseTap> taps;
  std::int64_t pixels = 0;
  std::int64_t channels = 0;
  std::int64_t tap_step = 0;  ///< floats from what one pixel reads to what the next does
  std::int64_t step = 0;      ///< floats between the pixels of the result, or of `dy`
  RowLookahead next;
};

struct DepthwiseResult {
  float* to = nullptr;
  const float* bias = nullptr;
  const float* gate = nullptr;  ///< laid out like `to`; the result is zero where `clip` clips it
  Clip clip;
};

/// Writes the sum over the taps of input times weight.
void convolve_row(const DepthwiseRow& row, const DepthwiseResult& result);

/// Adds to each tap's weights the sum over the pixels of input times `dy`.
void correlate_row(const DepthwiseRow& row, const float* dy);

}  // namespace oarlock::cpu

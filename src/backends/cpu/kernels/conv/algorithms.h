#pragma once

#include <memory>

#include "backends/cpu/kernels/conv/conv.h"

// The algorithms that `prepare_conv` chooses from. None takes a problem with an empty dimension.
namespace oarlock::cpu {

/// One group, one tap, and an output for each input pixel.
std::unique_ptr<ConvKernel> prepare_pointwise_conv(const ConvProblem& problem);

/// One group for each channel.
std::unique_ptr<ConvKernel> prepare_depthwise_conv(const ConvProblem& problem);

/// One group for each input channel, with several filters.
std::unique_ptr<ConvKernel> prepare_depthwise_multiplier_conv(const ConvProblem& problem);

/// One group, and not the data gradient.
std::unique_ptr<ConvKernel> prepare_indexed_conv(const ConvProblem& problem);

/// One group, and no dilation along a row.
std::unique_ptr<ConvKernel> prepare_patch_conv(const ConvProblem& problem);

/// One group, 3 by 3 taps and no stride.
std::unique_ptr<ConvKernel> prepare_winograd_conv(const ConvProblem& problem);
std::unique_ptr<ConvKernel> prepare_winograd_weight_gradient(const ConvProblem& problem);

/// Forward, with weights that may be packed. The second has one group for each channel.
std::unique_ptr<ConvKernel> prepare_packed_conv(const ConvProblem& problem);
std::unique_ptr<ConvKernel> prepare_packed_depthwise_conv(const ConvProblem& problem);

/// Any shape.
std::unique_ptr<ConvKernel> prepare_direct_conv(const ConvProblem& problem);

/// Whether each group has as many filters as channels: a power of two below a vector's lanes.
bool has_narrow_groups(const ConvShape& shape);
std::unique_ptr<ConvKernel> prepare_narrow_groups_conv(const ConvProblem& problem);

}  // namespace oarlock::cpu

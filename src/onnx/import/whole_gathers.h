#pragma once

#include <cstdint>

#include "oarlock/variable.h"

/// Hugging Face's models read their padding mask as `mask[arange(batch), arange(length)]`. As a
/// gather, that seems to mix the samples, so the batch could be neither freed nor shared out.
namespace oarlock::onnx {

/// Whether the indices count through an axis of this size, in row-major order.
bool counts_through(const Variable& indices, const Dim& size);

/// If the tuples along the last axis count through the first axes of `x` in row-major order, what
/// they gather. Otherwise undefined.
Variable gathered_whole(const Variable& x, const Variable& tuples);

}  // namespace oarlock::onnx

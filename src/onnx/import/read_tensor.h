#pragma once

#include <onnx/onnx_pb.h>

#include "oarlock/tensor.h"
#include "onnx/import/external_data.h"

namespace oarlock::onnx {

/// The elements, which are stored as `dtype`.
Tensor read_tensor(const ::onnx::TensorProto& message, DType dtype, ExternalData& external);

}  // namespace oarlock::onnx

#include "folders/decoders/decoder.h"

#include "ir/builder.h"
#include "oarlock/ops.h"

namespace oarlock::folders {

Variable Decoder::forward(const Variable& ids) const {
  if (ids.rank() != 2) ir::refuse(kind(), {ids}, "it needs ids of [rows, length]");
  const Variable positions = broadcast_to(arange(ids.dim(1)), ids.shape());
  return matmul(states({.ids = ids, .positions = positions}), head(), false, true);
}

}  // namespace oarlock::folders

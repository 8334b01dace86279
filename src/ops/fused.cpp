#include "ops/fused.h"

namespace oarlock::ops {
namespace {

constexpr ir::OpDef fused(std::string_view name) {
  return {.name = name, .min_inputs = 0, .max_inputs = ir::kAnyCount, .traits = ir::kFused};
}

}  // namespace

constexpr ir::OpDef kFusedLoop = fused("fused_loop");
constexpr ir::OpDef kFusedMatmul = fused("fused_matmul");

}  // namespace oarlock::ops

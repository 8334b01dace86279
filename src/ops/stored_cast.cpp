#include "ops/stored_cast.h"

#include "ir/axis_rule.h"
#include "ops/elementwise.h"

namespace oarlock::ops {

constexpr ir::OpDef kStoredCast{.name = "stored_cast",
                                .infer = [](ir::Inference& op) { return kCast.infer(op); },
                                .axes = ir::elementwise_axes};

}  // namespace oarlock::ops

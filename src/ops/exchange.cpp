#include "ops/exchange.h"

#include "ir/axis_rule.h"

namespace oarlock::ops {
namespace {

ir::Types infer_bucket(ir::Inference& op) {
  return {op.in.begin(), op.in.end() - (op.attrs.flag("conditional") ? 1 : 0)};
}

}  // namespace

const ir::OpDef kAllReduce{
    .name = "all_reduce", .max_inputs = 2, .infer = ir::same_as_input, .axes = ir::no_axis_rule};

const ir::OpDef kStartExchange{.name = "start_exchange",
                               .max_inputs = ir::kAnyCount,
                               .infer = infer_bucket,
                               .axes = ir::no_axis_rule};

const ir::OpDef kFinishExchange{.name = "finish_exchange",
                                .max_inputs = ir::kAnyCount,
                                .infer = infer_bucket,
                                .axes = ir::no_axis_rule};

}  // namespace oarlock::ops

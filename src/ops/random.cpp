#include "ops/random.h"

#include <mutex>
#include <numbers>

#include "base/error.h"
#include "ir/axis_rule.h"
#include "ir/builder.h"
#include "ir/graph.h"
#include "ir/names.h"
#include "ir/slot.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"
#include "ops/source.h"

namespace oarlock {
namespace ops {
namespace {

struct Streams {
  std::mutex mutex;
  std::uint64_t seed = 0;
  std::uint32_t next = 0;
  std::uint64_t host_draws = 0;
};

Streams& streams() {
  static Streams instance;
  return instance;
}

Variable current_step() {
  const ir::BuildContext context = ir::build_context();
  if (context.initializing) return scalar(0, int64);
  ir::Graph& graph = *context.main;
  if (!graph.run_counter) {
    graph.run_counter =
        std::make_shared<ir::Slot>(ir::Slot{.name = ir::process_unique_name("run_counter"),
                                            .dtype = int64,
                                            .kind = ir::Slot::Kind::run_counter,
                                            .attr = {.trainable = false}});
    // So that running startup again repeats the whole training run.
    if (context.startup && context.startup != context.main) {
      const ir::BuildScope in_startup(*context.startup, Role::forward);
      ir::write_slot(graph.run_counter, scalar(0, int64));
    }
  }
  return ir::read_slot(graph.run_counter);
}

void check_key(ir::Inference& op, std::size_t step) {
  op.expect_dtype(step, int64);
  op.shape(step, 0);
  random_key(op.attrs, 0);
}

Variable draw_uniform(const Variable& step, const ir::Attrs& key, const Shape& shape, DType dtype) {
  ir::Attrs attrs = {
      {"seed", key.dim("seed")}, {"stream", key.dim("stream")}, {"shape", shape}, {"dtype", dtype}};
  if (key.has("first")) attrs.set({"first", key.dim("first")});
  return ir::emit(kUniform, {step}, attrs);
}

Variable new_uniform(const Shape& shape, DType dtype) {
  const Draw draw = new_draw();
  return draw_uniform(draw.step, draw.attrs, shape, dtype);
}

Variables decompose_dropout(const ir::Call& op) {
  const Variable& x = op.in[0];
  if (!op.attrs.flag("training")) return {x};
  const double rate = op.attrs.number("rate");
  const Variable kept =
      draw_uniform(op.in[1], op.attrs, x.shape(), x.dtype()) >= keep_threshold(rate);
  return {where(kept, x * (rate < 1 ? 1 / (1 - rate) : 0), 0)};
}

// A part draws other numbers than the whole does, unless it is given the attribute "first".
ir::AxisRule dropout_axes(const ir::Signature& op) {
  ir::AxisRule rule = ir::all_axes_but(op, {});
  for (ir::Factor& factor : rule.factors) factor.operands[1] = ir::kShared;
  return rule;
}

}  // namespace

const ir::OpDef kUniform{
    .name = "uniform",
    .infer = [](ir::Inference& op) -> ir::Types {
      check_key(op, 0);
      const DType dtype = op.attrs.dtype("dtype");
      if (!is_floating(dtype)) fail("it draws floats, not {}", to_string(dtype));
      for (const Dim& size : op.attrs.dims("shape")) op.require_at_least(size, 0, "a size");
      return {{dtype, op.attrs.dims("shape")}};
    },
    .axes = ir::no_axis_rule,
};

const ir::OpDef kDropout{
    .name = "dropout",
    .min_inputs = 2,
    .infer = [](ir::Inference& op) -> ir::Types {
      check_key(op, 1);
      check_dropout_rate(op.attrs.number("rate"));
      op.floating({0});
      return {op.in[0]};
    },
    .axes = dropout_axes,
    .gradient = [](const ir::Backward& op) -> Variables {
      return {ir::emit(kDropout, {op.dy, op.in[1]}, op.attrs)};
    },
    .decompose = decompose_dropout,
};

void check_dropout_rate(double rate) {
  if (!(rate >= 0 && rate <= 1)) fail("the dropout rate must lie in [0, 1], not {}", rate);
}

Draw new_draw() {
  const Variable step = current_step();
  Streams& all = streams();
  const std::lock_guard lock(all.mutex);
  return {step, {{"seed", all.seed}, {"stream", all.next++}}};
}

std::uint64_t current_seed() {
  const std::lock_guard lock(streams().mutex);
  return streams().seed;
}

std::uint64_t next_host_draw() {
  const std::lock_guard lock(streams().mutex);
  return streams().host_draws++;
}

std::uint64_t first_position(const ir::Attrs& attrs) {
  return attrs.has("first") ? attrs.integer("first") : 0;
}

RandomKey random_key(const ir::Attrs& attrs, std::int64_t step) {
  return {static_cast<std::uint64_t>(attrs.integer("seed")),
          static_cast<std::uint32_t>(attrs.integer("stream")), static_cast<std::uint32_t>(step)};
}

}  // namespace ops

void seed(std::uint64_t value) {
  ops::Streams& all = ops::streams();
  const std::lock_guard lock(all.mutex);
  all.seed = value;
  all.next = 0;
  all.host_draws = 0;
}

Variable uniform(const Shape& shape, double low, double high, DType dtype, CallSite) {
  if (!(low <= high))
    ir::refuse("uniform", {}, "the lower bound {} is above the upper bound {}", low, high);
  return ops::new_uniform(shape, dtype) * (high - low) + low;
}

Variable normal(const Shape& shape, double mean, double std, DType dtype, CallSite) {
  if (!(std >= 0)) ir::refuse("normal", {}, "the standard deviation cannot be {}", std);
  // Box and Muller's transform.
  const Variable radius = sqrt(-2 * log(1 - ops::new_uniform(shape, dtype)));
  return radius * cos(2 * std::numbers::pi * ops::new_uniform(shape, dtype)) * std + mean;
}

Variable nn::functional::dropout(const Operand& x, double p, bool training, const Ints& axes) {
  const Variable value = x.variable();
  if (p == 0 || (!training && p > 0 && p <= 1)) return value;
  if (!axes.empty()) {
    Shape mask(value.rank(), 1);
    for (const std::int64_t axis : ir::checked_axes("dropout", value, axes))
      mask[axis] = value.dim(axis);
    return value * dropout(ones(mask, value.dtype()), p);
  }
  const ops::Draw draw = ops::new_draw();
  return ir::emit(ops::kDropout, {value, draw.step},
                  draw.attrs.with({"rate", p}).with({"training", true}));
}

}  // namespace oarlock

#include "device/loop_program.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "ir/graph.h"
#include "ops/activation.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"

namespace oarlock {
namespace {

using namespace ops;

const std::unordered_map<const ir::OpDef*, LoopOp>& instructions() {
  using enum LoopOp;
  // clang-format off
  static const std::unordered_map<const ir::OpDef*, LoopOp> table = {
      {&kCast, cast}, {&kWhere, where}, {&kNeg, neg}, {&kAbs, abs}, {&kSign, sign}, {&kAdd, add},
      {&kSub, sub}, {&kMul, mul}, {&kFloorDiv, floor_div}, {&kMaximum, maximum},
      {&kMinimum, minimum}, {&kDiv, div}, {&kPow, pow}, {&kSqrt, sqrt}, {&kRsqrt, rsqrt},
      {&kExp, exp}, {&kLog, log}, {&kLog1p, log1p}, {&kTanh, tanh}, {&kSigmoid, sigmoid},
      {&kErf, erf}, {&kSin, sin}, {&kCos, cos}, {&kFloor, floor}, {&kCeil, ceil}, {&kRound, round},
      {&kEqual, equal}, {&kNotEqual, not_equal}, {&kLess, less}, {&kLessEqual, less_equal},
      {&kAnd, logical_and}, {&kOr, logical_or}, {&kNot, logical_not}, {&kClip, clip},
      {&kClipGrad, clip_grad}, {&kGelu, gelu}, {&kGeluGrad, gelu_grad}};
  // clang-format on
  return table;
}

const std::unordered_map<const ir::OpDef*, LoopReduce>& reductions() {
  static const std::unordered_map<const ir::OpDef*, LoopReduce> table = {
      {&kSum, LoopReduce::sum}, {&kMax, LoopReduce::max}, {&kMin, LoopReduce::min}};
  return table;
}

class Lowering {
 public:
  Lowering(const ir::Graph& graph, const ir::ValueIds& inputs) : graph_(graph), inputs_(inputs) {}

  /// `output` is negative if the node's result stays in a register.
  void add(const ir::Node& node, int output) {
    if (const auto kind = reductions().find(node.op); kind != reductions().end()) {
      if (output >= 0) program.reductions.push_back({kind->second, read(node.inputs[0]), output});
      return;
    }
    const int result = define(node.output(), instruction_for(node));
    if (output >= 0) program.stores.push_back({result, output});
  }

  LoopProgram program;

 private:
  LoopProgram::Instruction instruction_for(const ir::Node& node) {
    const DType dtype = graph_.type(node.output()).dtype;
    // Pixels and masks become floats as they are read, without passing an integer register.
    if (node.is(kCast) && dtype == float32 && graph_.type(node.inputs[0]).dtype != float32) {
      const int input = position_of(node.inputs[0], inputs_);
      if (input >= 0) return {.input = input};
    }
    LoopProgram::Instruction instruction{instructions().at(node.op), dtype};
    for (const ir::ValueId value : node.inputs) instruction.arguments.push_back(read(value));
    if (node.is(kClip) || node.is(kClipGrad)) {
      instruction.low = static_cast<float>(node.attrs.number("low"));
      instruction.high = static_cast<float>(node.attrs.number("high"));
    }
    if (node.attrs.flag("approximate")) {
      instruction.op = node.is(kGelu) ? LoopOp::gelu_tanh : LoopOp::gelu_tanh_grad;
    }
    return instruction;
  }

  int read(ir::ValueId value) {
    if (const auto known = registers_.find(value); known != registers_.end()) return known->second;
    const int input = position_of(value, inputs_);
    ensure(input >= 0, "a loop reads only its inputs and its own elementwise results");
    return define(value, {.dtype = graph_.type(value).dtype, .input = input});
  }

  int define(ir::ValueId value, LoopProgram::Instruction instruction) {
    program.code.push_back(std::move(instruction));
    return registers_[value] = static_cast<int>(program.code.size()) - 1;
  }

  const ir::Graph& graph_;
  const ir::ValueIds& inputs_;
  std::unordered_map<ir::ValueId, int> registers_;
};

}  // namespace

std::vector<const ir::OpDef*> loop_ops() {
  std::vector<const ir::OpDef*> all;
  for (const auto& row : instructions()) all.push_back(row.first);
  for (const auto& row : reductions()) all.push_back(row.first);
  return all;
}

bool lowers_to_loop(std::span<const ir::Node> nodes) {
  const ir::Node* reduction = nullptr;
  for (const ir::Node& node : nodes) {
    if (!instructions().contains(node.op) && !reductions().contains(node.op)) return false;
    if (!node.op->has(ir::kReduction)) continue;
    if (reduction != nullptr && reduction->attrs.dims("axes") != node.attrs.dims("axes")) {
      return false;
    }
    reduction = &node;
  }
  return true;
}

int position_of(ir::ValueId value, const ir::ValueIds& list) {
  const auto found = std::ranges::find(list, value);
  return found == list.end() ? -1 : static_cast<int>(found - list.begin());
}

LoopProgram lower_to_loop(const ir::Graph& graph, std::span<const ir::Node> nodes,
                          const ir::ValueIds& inputs, const ir::ValueIds& outputs) {
  Lowering lowering(graph, inputs);
  for (const ir::Node& node : nodes) lowering.add(node, position_of(node.output(), outputs));
  return std::move(lowering.program);
}

}  // namespace oarlock

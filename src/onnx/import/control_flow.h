#pragma once

#include <vector>

#include "onnx/import/op.h"

/// A program has no control flow. So a branch is chosen, and a loop is written out step by step,
/// while the program is built. Each of these returns the node's outputs.
namespace oarlock::onnx {

class Interpreter;

std::vector<Value> take_branch(const Op& op, Interpreter& interpreter);
std::vector<Value> unroll_loop(const Op& op, Interpreter& interpreter);
std::vector<Value> unroll_scan(const Op& op, Interpreter& interpreter);

}  // namespace oarlock::onnx

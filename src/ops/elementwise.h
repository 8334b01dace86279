#pragma once

#include "ir/op.h"

namespace oarlock::ops {

// Inputs share one dtype (but for the condition of `where`) and broadcast as in NumPy. Integers
// wrap around. NaN propagates through maximum, minimum, sign and clip.

// On floats and integers.
extern const ir::OpDef kNeg;
extern const ir::OpDef kAbs;
extern const ir::OpDef kSign;
extern const ir::OpDef kAdd;
extern const ir::OpDef kSub;
extern const ir::OpDef kMul;
/// floor(x / y). An integer divided by zero gives zero.
extern const ir::OpDef kFloorDiv;
extern const ir::OpDef kMaximum;
extern const ir::OpDef kMinimum;

// On floats.
extern const ir::OpDef kDiv;
extern const ir::OpDef kPow;
extern const ir::OpDef kSqrt;
extern const ir::OpDef kRsqrt;
extern const ir::OpDef kExp;
extern const ir::OpDef kLog;
extern const ir::OpDef kLog1p;
extern const ir::OpDef kTanh;
extern const ir::OpDef kSigmoid;
extern const ir::OpDef kErf;
extern const ir::OpDef kSin;
extern const ir::OpDef kCos;
extern const ir::OpDef kFloor;
extern const ir::OpDef kCeil;
/// Halves go to the even neighbour.
extern const ir::OpDef kRound;

// On any dtype, giving bool.
extern const ir::OpDef kEqual;
extern const ir::OpDef kNotEqual;
extern const ir::OpDef kLess;
extern const ir::OpDef kLessEqual;

// On bool.
extern const ir::OpDef kAnd;
extern const ir::OpDef kOr;
extern const ir::OpDef kNot;

/// where(condition, x, y).
extern const ir::OpDef kWhere;
/// cast(x) {to}. Float to integer drops the fraction and saturates, and NaN gives 0. Integer to
/// integer wraps. To bool gives x != 0.
extern const ir::OpDef kCast;

/// The shape rule of an elementwise op on floats.
ir::Types infer_floating(ir::Inference& op);

/// Undoes broadcasting: sums a gradient down to the shape of `input`.
Variable sum_to(const Variable& gradient, const Variable& input);

/// The operands as variables of one dtype. With `floating`, integers become float32.
Variables promote(std::initializer_list<Operand> operands, bool floating = false);

}  // namespace oarlock::ops

#include "ops/table.h"

#include <array>

#include "ops/activation.h"
#include "ops/attention.h"
#include "ops/conv.h"
#include "ops/conv_unit.h"
#include "ops/cross_entropy.h"
#include "ops/elementwise.h"
#include "ops/exchange.h"
#include "ops/fused.h"
#include "ops/indexing.h"
#include "ops/launch.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/pool.h"
#include "ops/precision.h"
#include "ops/quantized.h"
#include "ops/random.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/rotary.h"
#include "ops/softmax.h"
#include "ops/source.h"
#include "ops/stored_cast.h"
#include "ops/update.h"

namespace oarlock::ops {

std::span<const ir::OpDef* const> all_ops() {
  static constexpr std::array kOps = {
      // ir/op.h
      &ir::kInput, &ir::kRead, &ir::kWrite, &ir::kFetch, &ir::kIdentity,
      // activation.h
      &kClip, &kClipGrad, &kGelu, &kGeluGrad,
      // attention.h
      &kAttention, &kAttentionGrad,
      // conv.h
      &kConv, &kConvGradInput, &kConvGradWeight,
      // conv_unit.h
      &kNormalize, &kFusedDepthwise, &kFusedConv, &kFusedBatchNorm, &kFusedResUnit,
      &kFusedBatchNormGrad,
      // cross_entropy.h
      &kCrossEntropy, &kCrossEntropyGrad, &kLinearCrossEntropy, &kLinearCrossEntropyGrad,
      // elementwise.h
      &kNeg, &kAbs, &kSign, &kAdd, &kSub, &kMul, &kFloorDiv, &kMaximum, &kMinimum, &kDiv, &kPow,
      &kSqrt, &kRsqrt, &kExp, &kLog, &kLog1p, &kTanh, &kSigmoid, &kErf, &kSin, &kCos, &kFloor,
      &kCeil, &kRound, &kEqual, &kNotEqual, &kLess, &kLessEqual, &kAnd, &kOr, &kNot, &kWhere,
      &kCast,
      // exchange.h
      &kAllReduce, &kStartExchange, &kFinishExchange,
      // fused.h
      &kFusedLoop, &kFusedMatmul,
      // indexing.h
      &kGather, &kScatterAdd, &kScatter, &kGatherElements, &kScatterAddElements, &kCheckIndices,
      // launch.h
      &kCommInit,
      // matmul.h
      &kMatmul, &kLowRankSum,
      // movement.h
      &kDetach, &kReshape, &kTranspose, &kBroadcast, &kSlice, &kSplit, &kCoalesce, &kCopy, &kConcat,
      &kPad,
      // norm.h
      &kLayerNorm, &kLayerNormGrad, &kBatchNorm, &kBatchNormGrad,
      // pool.h
      &kMaxPool, &kMaxPoolGrad, &kAvgPool, &kAvgPoolGrad,
      // precision.h
      &kWeightCast,
      // quantized.h
      &kDequantize,
      // random.h
      &kUniform, &kDropout,
      // recurrent.h
      &kLstm, &kLstmGrad, &kGru, &kGruGrad,
      // reduce.h
      &kSum, &kMax, &kMin, &kCumsum, &kTopK,
      // rotary.h
      &kRotary,
      // softmax.h
      &kSoftmax, &kSoftmaxGrad,
      // source.h
      &kScalar, &kConstant, &kIota,
      // stored_cast.h
      &kStoredCast,
      // update.h
      &kSgdUpdate, &kMomentumUpdate, &kAdamUpdate};
  return kOps;
}

}  // namespace oarlock::ops

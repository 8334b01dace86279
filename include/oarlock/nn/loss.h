#pragma once

#include <cstdint>

#include "oarlock/nn/functional.h"
#include "oarlock/nn/layer.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

/// But for `nll_loss`, input and label must have one shape: [N, 1] against [N] is an error.
namespace oarlock::nn::functional {

Variable mse_loss(const Operand& input, const Operand& label,
                  Reduction reduction = Reduction::mean);
Variable l1_loss(const Operand& input, const Operand& label, Reduction reduction = Reduction::mean);
/// Huber's loss, as in Paddle: d² / 2 up to |d| = delta, and delta * (|d| - delta / 2) beyond.
Variable smooth_l1_loss(const Operand& input, const Operand& label,
                        Reduction reduction = Reduction::mean, double delta = 1);
/// `weight` scales each element's loss, and `pos_weight` its positive term. Both broadcast.
Variable binary_cross_entropy_with_logits(const Operand& logit, const Operand& label,
                                          const Operand& weight = {},
                                          Reduction reduction = Reduction::mean,
                                          const Operand& pos_weight = {});
/// `input` holds log-probabilities, [N, C, ...], and `label` is [N, ...]. The mean is over the
/// weights of the labels that count, and is 0 if there are none.
Variable nll_loss(const Operand& input, const Operand& label, const Operand& weight = {},
                  std::int64_t ignore_index = -100, Reduction reduction = Reduction::mean);

}  // namespace oarlock::nn::functional

/// Each loss is called as `loss(input, label)`. An undefined tensor stands for no weights.
namespace oarlock::nn {

using functional::Reduction;

Lambda CrossEntropyLoss(const functional::CrossEntropyOptions& options = {},
                        const Tensor& weight = {});
Lambda NLLLoss(const Tensor& weight = {}, std::int64_t ignore_index = -100,
               Reduction reduction = Reduction::mean);
Lambda MSELoss(Reduction reduction = Reduction::mean);
Lambda L1Loss(Reduction reduction = Reduction::mean);
Lambda SmoothL1Loss(Reduction reduction = Reduction::mean, double delta = 1);
Lambda BCEWithLogitsLoss(const Tensor& weight = {}, Reduction reduction = Reduction::mean,
                         const Tensor& pos_weight = {});

}  // namespace oarlock::nn

OARLOCK_API_END

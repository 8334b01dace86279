#pragma once

#include <string_view>
#include <vector>

#include "oarlock/model.h"

/// Tuning embeddings on pairs of texts, with in-batch negatives (Henderson et al., 2017): each
/// first text has to pick its own second text among all those of the batch.
namespace oarlock::fine_tune {

inline constexpr std::string_view kContrastive = "contrastive";

/// Each [N, T] becomes [N, 2, T].
std::vector<InputSpec> as_pairs(std::vector<InputSpec> inputs);

/// The embeddings [N, 2, D] of such inputs, by an encoder of single texts.
Variable embed_pairs(const nn::Layer& encoder, const Variables& pairs);

/// The loss and the accuracy within a batch. The labels [N, 2] are equal for equal texts.
PrepareOptions contrastive_preparation();

}  // namespace oarlock::fine_tune

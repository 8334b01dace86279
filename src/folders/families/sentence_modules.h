#pragma once

#include <cstdint>

#include "folders/config.h"
#include "oarlock/nn/layer.h"

/// The modules that sentence-transformers puts after an encoder (Reimers and Gurevych, 2019).
namespace oarlock::folders {

struct SentenceModule {
  nn::AnyLayer layer;
  /// Of the vector that it gives.
  std::int64_t width = 0;
};

/// Called with the hidden states, which are `width` wide, and `attention_mask`.
SentenceModule pooling_module(const Config& config, std::int64_t width);
SentenceModule dense_module(const Config& config, std::int64_t width);
SentenceModule normalize_module(const Config& config, std::int64_t width);

/// `modules` are the encoder, its pooling, and any others, which it calls in turn.
nn::AnyLayer sentence_encoder(const nn::NamedLayers& modules);

}  // namespace oarlock::folders

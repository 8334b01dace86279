#pragma once

#include <memory>

#include "folders/decoders/decoder.h"

namespace oarlock::fine_tune {

/// The cross-entropy of logits and of labels as `NextTokens` gives them. A `Model` of `network`,
/// which must give the decoder's logits, computes it on packed samples, and never holds the logits.
nn::AnyLayer next_token_loss(const std::shared_ptr<folders::Decoder>& decoder,
                             const nn::AnyLayer& network);

}  // namespace oarlock::fine_tune

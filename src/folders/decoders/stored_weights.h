#pragma once

#include <filesystem>

#include "folders/decoders/decoder.h"
#include "folders/decoders/settings.h"
#include "formats/tensor_source.h"

/// A decoder's weights on their way from its files and to new ones.
namespace oarlock::folders::decoders {

/// Maps the folder's tensors, under the names of the decoder's `named_parameters`. If the files
/// hold a head that differs from the embedding, `settings` is untied, as in Transformers 5.
StateDict map_weights(const std::filesystem::path& folder, Settings& settings);
/// Refuses a tensor that is missing, left over, or of another shape or kind.
void expect_fit(const StateDict& tensors, const Decoder& decoder);
/// The matrices keep the tensors' storage.
void adopt_weights(const StateDict& tensors, const Decoder& decoder);

/// For each of the decoder's weights, the float32 value of its namesake among `weights`. The head
/// is left out if it is tied.
formats::TensorSources weight_sources(const NamedParameters& weights, const Decoder& decoder,
                                      const Settings& settings);
/// A float32 tensor in `dtype`. Refuses one that would overflow, by its `name`.
Tensor narrowed(const Tensor& tensor, DType dtype, const std::string& name);

}  // namespace oarlock::folders::decoders

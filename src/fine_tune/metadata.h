#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "fine_tune/source.h"

/// What travels with a trained model. docs/fine-tuning.md lists the keys.
namespace oarlock::fine_tune {

/// Of our keys in an ONNX file. A checkpoint's have none, as its format keeps this one for itself.
inline constexpr std::string_view kOnnxPrefix = "oarlock.";

Metadata with_prefix(const Metadata& ours);
/// Our entries of an ONNX file, under the keys that they have in a checkpoint.
Metadata without_prefix(const Metadata& all);

/// "" and 0 for a key that is missing.
std::string text_at(const Metadata& stored, const char* key);
std::int64_t count_at(const Metadata& stored, const char* key);

/// Whether the file says which cut, pooling and head it was trained with.
bool describes_head(const Checkpoint& file);
/// Whether the file's metadata has a data specification.
bool describes_data(const Checkpoint& file);

[[noreturn]] void refuse_training_with(const std::string& what);

/// The file or folder that a saved head comes from.
std::string origin_of_head(const Options& options);

/// The options, with the cut, the pooling and the head that the weights were trained with.
Options with_head_of(const Checkpoint& weights, Options options);

}  // namespace oarlock::fine_tune

#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "oarlock/nn/layer.h"
#include "oarlock/state_dict.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

/// Tensors in safetensors files. docs/checkpoints.md describes the format.
namespace oarlock {

using Metadata = std::map<std::string, std::string>;

/// How a file stores the weight of a Linear layer: as [in, out], as Paddle does too, or as
/// [out, in].
enum class WeightLayout : std::uint8_t { oarlock, torch };

/// "oarlock", "paddle" or "torch".
WeightLayout parse_weight_layout(std::string_view name);

struct Checkpoint {
  StateDict tensors;
  /// Without the keys that start with "oarlock.", which belong to the format.
  Metadata metadata;
  /// Unknown for a file that another program wrote.
  std::optional<WeightLayout> layout;
};

/// Replaces `path` at once, and syncs it: after a crash or an error, it holds all of the old file
/// or all of the new one. Makes the folder if need be.
void save(const StateDict& tensors, const std::filesystem::path& path,
          const Metadata& metadata = {});

/// Maps a file, and checks it. Writing to the tensors does not change the file.
Checkpoint read_checkpoint(const std::filesystem::path& path);
/// The tensors of a file in Oarlock's layout. For a file of another program, `layout` must say so.
StateDict load(const std::filesystem::path& path, std::optional<WeightLayout> layout = {});

struct LoadWeightsOptions {
  /// Needed for a file that Oarlock did not write.
  std::optional<WeightLayout> layout{};
  /// Turns a key of the file into the layer's name for it, or into "" to leave it out.
  std::function<std::string(const std::string&)> rename{};
  /// Leaves out what is missing, unknown or of another shape, instead of refusing the file.
  bool skip_mismatch = false;
};

/// Sets the layer's weights and state, by structural names. A value of another shape that is
/// skipped counts as both missing and unexpected. After an error nothing has changed.
UnmatchedKeys load_weights(const nn::Layer& layer, const std::filesystem::path& path,
                           const LoadWeightsOptions& options = {});
UnmatchedKeys load_weights(const nn::Layer& layer, const Checkpoint& checkpoint,
                           const LoadWeightsOptions& options = {});

}  // namespace oarlock

OARLOCK_API_END

#pragma once

#include "fine_tune/state.h"

/// What travels with a tuned model. docs/fine-tuning.md lists the keys.
namespace oarlock::fine_tune {

inline bool same_scaling(const io::Normalization& a, const io::Normalization& b) {
  return a.mean == b.mean && a.std == b.std;
}

/// Our entries of an ONNX file, under the keys that they have in a checkpoint.
Metadata without_prefix(const Metadata& all);
bool written_by_tuner(const Checkpoint& weights);

/// Takes the cut and the head. True if the weights bring their own head.
bool take_ending(const Checkpoint& weights, Options& options);
/// Takes how data is read, as far as the options leave it open.
void take_reading(const Metadata& stored, bool new_head, TunerState& tuner);

/// Whether the file's head follows the layer that the tuner's head replaces. Stored checkpoints
/// have such heads after an activation that is written out, though they name no output.
bool holds_replaced_layer(const Checkpoint& weights, const TunerState& tuner);
/// Names the entries of the original's metadata that an export leaves out, if there are any.
void note_outdated_metadata(const TunerState& tuner, std::vector<std::string>& notes);

Metadata checkpoint_metadata_of(const TunerState& tuner);
Metadata onnx_metadata_of(const TunerState& tuner);
void export_with_metadata(const TunerState& tuner, const std::filesystem::path& path,
                          Metadata more);

}  // namespace oarlock::fine_tune

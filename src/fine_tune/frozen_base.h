#pragma once

#include <set>
#include <string>
#include <vector>

#include "nn/frozen_matrices.h"
#include "oarlock/checkpoint.h"
#include "train/base_weights.h"

namespace oarlock::fine_tune {

/// In a checkpoint that leaves weights out: their joint checksum.
inline constexpr const char* kBaseKey = "base";

/// Knows which weights still have the values of the model's own files. A checkpoint may leave those
/// out, and then recognises them by a checksum, which is computed only once it is needed.
class FrozenBase {
 public:
  FrozenBase() = default;
  /// `stored` has the weights of `network` that those files have supplied.
  FrozenBase(const nn::Layer& network, const NamedParameters& stored, bool may_leave_out);

  bool is_from_files(const std::string& name) const { return from_files_.contains(name); }
  /// These have been loaded from elsewhere, or are about to train.
  void forget(const NamedParameters& changed);

  /// Of `state`, what a checkpoint holds.
  NamedParameters saved(NamedParameters state) const;
  /// What a checkpoint says about the rest.
  Metadata record(NamedParameters state);
  /// Of `state`, what the file must supply. Refuses one that was trained on other weights.
  NamedParameters expected_in(const Checkpoint& file, const NamedParameters& state);

  /// Quantises the frozen matrices that are not yet, after taking their checksums.
  void quantize(const nn::Layer& network, const std::vector<InputSpec>& inputs,
                nn::Quantization format);
  bool is_quantized() const { return !quantized_.empty(); }

 private:
  bool leaves_out(const NamedParameters::value_type& entry) const;
  std::string checksum_of(const NamedParameters& state);

  std::set<std::string> from_files_;
  std::set<std::string> unchanged_;
  /// Of unchanged weights, as their files have them.
  train::WeightChecksums checksums_;
  /// By their slots' names.
  std::set<std::string> quantized_;
};

}  // namespace oarlock::fine_tune

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "oarlock/tensor.h"

/// Lays a batch of samples end to end, without padding. Under causal attention, samples that begin
/// with the same tokens have the same states there, so a row is a prefix tree in depth-first order:
/// each token is computed once, and is seen by the tokens of its subtree alone.
namespace oarlock::fine_tune {

/// A view of one sample, which ends with its last label since later tokens change no loss.
struct LabelledTokens {
  std::span<const std::int64_t> ids;
  std::span<const std::int64_t> labels;
};

/// The rows of two int64 tensors as `NextTokens` gives them, but for those without a label.
std::vector<LabelledTokens> labelled_rows(const Tensor& ids, const Tensor& labels);

struct PackedRow {
  // One entry for each token.
  Ints ids;
  Ints positions;
  /// The index after the token's subtree.
  Ints key_ends;
  // One entry for each label, in the order of their tokens. A shared token may have several.
  Ints labelled;
  Ints labels;

  /// With tokens that no other sees, and labels that do not count.
  void pad(std::int64_t length, std::int64_t label_count);
};

/// At most `most_rows` rows of about the same length, and at least one.
std::vector<PackedRow> pack_rows(std::vector<LabelledTokens> samples, std::int64_t most_rows,
                                 bool share_prefixes);

struct PackedSizes {
  std::int64_t length = 0;
  std::int64_t labels = 0;
};

/// Each pair of sizes needs a plan of its own, so they are rounded up to a few for each doubling.
PackedSizes bucket_of(PackedSizes needed);

}  // namespace oarlock::fine_tune

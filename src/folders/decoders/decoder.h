#pragma once

#include <cstdint>

#include "oarlock/nn/layer.h"

namespace oarlock::folders {

/// [rows, key heads, length, head depth] each.
struct KeysAndValues {
  Variable keys;
  Variable values;
};

/// Keeps each layer's keys and values from one run to the next.
class KeyValueCache {
 public:
  virtual ~KeyValueCache() = default;
  /// Stores those of the new tokens, and gives all that there is room for. A token's index there is
  /// its position.
  virtual KeysAndValues extend(std::int64_t layer, const KeysAndValues& added) = 0;
};

struct Tokens {
  /// int64 [rows, length], both.
  Variable ids;
  Variable positions;
  /// As in `CausalOptions`. Undefined if each row is one sequence.
  Variable key_ends{};
  /// int64 [rows, count]: the indices of the tokens whose states are wanted, or else all are.
  Variable wanted{};
  KeyValueCache* cache = nullptr;
};

struct DecoderSizes {
  std::int64_t vocabulary = 0;
  std::int64_t width = 0;
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;
  std::int64_t head_depth = 0;
  std::int64_t hidden_width = 0;
  std::int64_t max_positions = 0;
};

/// A causal language model, under the weight names of its class in Transformers. Each matrix has
/// the layout of its file, so that loading copies nothing.
class Decoder : public nn::Layer {
 public:
  using Layer::Layer;

  virtual const DecoderSizes& sizes() const = 0;
  /// [rows, wanted tokens, width], after the last norm.
  virtual Variable states(const Tokens& tokens) const = 0;
  /// [vocabulary, width]. The logits are the states times its transpose.
  virtual Parameter head() const = 0;

  /// The logits of ids [rows, length], where each row is one sequence.
  Variable forward(const Variable& ids) const final;
};

}  // namespace oarlock::folders

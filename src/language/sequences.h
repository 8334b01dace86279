#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "language/cache.h"
#include "runtime/recent.h"

namespace oarlock::language {

/// Rows of tokens that a decoder has read, with their keys and values. Each step reads more tokens.
class Sequences {
 public:
  using Tokens = std::span<const std::int64_t>;

  Sequences(std::shared_ptr<folders::Decoder> decoder, const Place& place);

  std::int64_t rows() const { return std::ssize(rows_); }
  const Ints& row(std::int64_t index) const { return rows_[index]; }

  /// Leaves one empty row, and frees the cache.
  void clear();
  /// Does the same if the decoder's weights have changed since the last such call.
  void clear_if_stale();
  /// Leaves one row, with as much of `prefix` as the first row begins with.
  void keep_prefix(Tokens prefix);
  /// Row i becomes what row `sources[i]` was. Their number must change.
  void select_rows(const Ints& sources);
  /// How many rows of this length the device has memory for, from 1 to `most`.
  std::int64_t rows_that_fit(std::int64_t most, std::int64_t length) const;
  /// Makes room for rows of this length at once, instead of as they grow.
  void reserve(std::int64_t length);

  /// Reads the first chunk of each list into its row, and computes no logits.
  void read_chunk(const std::vector<Tokens>& tokens);
  /// Reads one token or none into each row. Gives the logits [rows, 1, vocabulary] that follow.
  Tensor step(const std::vector<Tokens>& tokens);

  /// Of the latest run.
  CompileReport report();

 private:
  struct Step {
    Cache::Shape shape;
    CompiledProgram program;
    Variable logits;
  };

  std::int64_t capacity_for(std::int64_t length) const;
  Step& current_step();
  std::vector<Tensor> run(const std::vector<Tokens>& tokens, std::int64_t length, bool with_logits);

  std::shared_ptr<folders::Decoder> decoder_;
  Executor executor_;
  Scope scope_;
  Cache cache_;
  std::vector<Ints> rows_{1};
  runtime::Recent<Step> steps_;
  /// What the programs were built with, and the versions that the cache was computed from.
  NamedParameters weights_;
  std::vector<std::uint64_t> versions_;
};

}  // namespace oarlock::language

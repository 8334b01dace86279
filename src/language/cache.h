#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/available_memory.h"
#include "folders/decoders/decoder.h"
#include "oarlock/executor.h"

namespace oarlock {
class Cell;
}  // namespace oarlock

namespace oarlock::language {

/// Each layer's keys and values, as state that a step updates in place. Each is a table with a line
/// for every (row, head, position), so one scatter stores a step's tokens, and a reshape gives
/// attention its operand. The lines past a row's tokens hold leftovers, which no query sees.
class Cache {
 public:
  struct Shape {
    std::int64_t rows = 0;
    std::int64_t capacity = 0;
    friend bool operator==(const Shape&, const Shape&) = default;
  };

  Cache(const folders::DecoderSizes& sizes, const Executor& executor);

  const Shape& shape() const { return shape_; }
  std::int64_t bytes(const Shape& shape) const;
  /// On its device.
  AvailableMemory available() const;

  // These three refuse a shape that there is no memory for.
  /// Drops what it holds, and takes this shape.
  void reset(const Shape& shape);
  /// Keeps what it holds.
  void grow(std::int64_t capacity);
  /// Row i becomes what row `sources[i]` was. Their number must change.
  void select_rows(const Ints& sources);

  /// For `Tokens::cache` in the program being built, which then suits only the present shape.
  /// `positions` is [rows, length].
  std::unique_ptr<folders::KeyValueCache> in_program(const Variable& positions) const;

 private:
  std::vector<Parameter> tables(const Shape& shape) const;
  void expect_room(const Shape& shape) const;
  void move_to(const Shape& shape, const Ints& source_rows);

  folders::DecoderSizes sizes_;
  Executor executor_;
  Shape shape_;
  /// Keys and values in turn. The programs of all shapes share them, and so hold no cache alive.
  std::vector<std::shared_ptr<Cell>> cells_;
};

}  // namespace oarlock::language

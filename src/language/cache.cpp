#include "language/cache.h"

#include <algorithm>

#include "base/error.h"
#include "base/ints.h"
#include "device/cell.h"
#include "ir/graph.h"
#include "ir/slot.h"
#include "oarlock/ops.h"
#include "oarlock/out_of_memory.h"
#include "ops/indexing.h"
#include "runtime/place.h"

namespace oarlock::language {
namespace {

class CacheInProgram : public folders::KeyValueCache {
 public:
  CacheInProgram(std::vector<Parameter> tables, oarlock::Shape shape, const Variable& positions)
      : tables_(std::move(tables)), shape_(std::move(shape)) {
    const Variable heads = reshape(arange(shape_[0] * shape_[1]), {shape_[0], shape_[1], 1});
    lines_ = flatten(heads * shape_[2] + unsqueeze(positions, {1}));
  }

  folders::KeysAndValues extend(std::int64_t layer, const folders::KeysAndValues& added) override {
    return {store(tables_.at(2 * layer), added.keys),
            store(tables_.at(2 * layer + 1), added.values)};
  }

 private:
  Variable store(const Parameter& table, const Variable& added) const {
    const Variable updated = ops::scatter(table.variable(), lines_, flatten(added, 0, 2));
    assign(updated, table);
    return reshape(updated, shape_);
  }

  std::vector<Parameter> tables_;
  /// [rows, key heads, capacity, head depth].
  oarlock::Shape shape_;
  Variable lines_;
};

}  // namespace

Cache::Cache(const folders::DecoderSizes& sizes, const Executor& executor)
    : sizes_(sizes), executor_(executor), cells_(2 * sizes.layers) {
  std::ranges::generate(cells_, [] { return std::make_shared<Cell>(); });
}

std::vector<Parameter> Cache::tables(const Shape& shape) const {
  const std::int64_t lines = shape.rows * sizes_.key_heads * shape.capacity;
  std::vector<Parameter> tables;
  for (const std::shared_ptr<Cell>& cell : cells_) {
    const std::size_t index = tables.size();
    tables.push_back(ir::Access::parameter(std::make_shared<ir::Slot>(ir::Slot{
        .name = fmt::format("cache_{}.{}.{}", lines, index / 2, index % 2 == 0 ? "keys" : "values"),
        .shape = {lines, sizes_.head_depth},
        .attr = {.trainable = false},
        .cell = cell})));
  }
  return tables;
}

std::int64_t Cache::bytes(const Shape& shape) const {
  return element_count(Ints{std::ssize(cells_), shape.rows, sizes_.key_heads, shape.capacity,
                            sizes_.head_depth, std::int64_t{sizeof(float)}});
}

AvailableMemory Cache::available() const {
  return runtime::backend_of(executor_.place()).device().available_memory();
}

void Cache::expect_room(const Shape& shape) const {
  if (bytes(shape) < kLeastCheckedBytes) return;
  const AvailableMemory free = available();
  if (bytes(shape) <= free.bytes) return;
  throw OutOfMemory(fmt::format(
      "out of memory: the keys and values of {} x {} tokens need {}, but only {} are available {}. "
      "{}",
      shape.rows, shape.capacity, show_bytes(bytes(shape)), show_bytes(free.bytes), free.where,
      shape.rows > 1 ? "Lower --batch-size"
                     : "Shorten the prompt, lower --max-new-tokens, or make room with --quantize"));
}

void Cache::reset(const Shape& shape) {
  expect_room(shape);
  shape_ = {};
  const std::int64_t lines = shape.rows * sizes_.key_heads * shape.capacity;
  for (const std::shared_ptr<Cell>& cell : cells_) cell->set(Tensor({lines, sizes_.head_depth}));
  shape_ = shape;
}

void Cache::grow(std::int64_t capacity) { move_to({shape_.rows, capacity}, iota(shape_.rows)); }

void Cache::select_rows(const Ints& sources) {
  move_to({std::ssize(sources), shape_.capacity}, sources);
}

// A program does the copying, so that the cache stays on its device. It reads each cell in the old
// shape and writes it in the new, for which the run allocates a new buffer.
void Cache::move_to(const Shape& shape, const Ints& source_rows) {
  ensure(shape.rows * shape.capacity != shape_.rows * shape_.capacity,
         "a cache cannot move within its own buffers");
  expect_room(shape);
  Ints lines;
  for (const std::int64_t row : source_rows) {
    for (std::int64_t head = 0; head < sizes_.key_heads; ++head) {
      const std::int64_t first = (row * sizes_.key_heads + head) * shape_.capacity;
      for (std::int64_t position = 0; position < shape.capacity; ++position)
        lines.push_back(first + std::min(position, shape_.capacity - 1));
    }
  }
  const Program program;
  {
    const ProgramGuard guard(program);
    const Variable sources = data("lines", {std::ssize(lines)}, int64);
    const std::vector<Parameter> from = tables(shape_);
    const std::vector<Parameter> to = tables(shape);
    for (std::size_t i = 0; i < to.size(); ++i) assign(gather(from[i].variable(), sources), to[i]);
  }
  executor_.run(CompiledProgram(program), {{"lines", Tensor({std::ssize(lines)}, lines)}}, {},
                Scope());
  shape_ = shape;
}

std::unique_ptr<folders::KeyValueCache> Cache::in_program(const Variable& positions) const {
  return std::make_unique<CacheInProgram>(
      tables(shape_),
      oarlock::Shape{shape_.rows, sizes_.key_heads, shape_.capacity, sizes_.head_depth}, positions);
}

}  // namespace oarlock::language

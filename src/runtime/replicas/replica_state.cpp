#include "runtime/replicas/replica_state.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/error.h"
#include "comm/combine.h"
#include "comm/group.h"
#include "oarlock/data_parallel.h"

namespace oarlock {
namespace runtime {
namespace {

using Kind = Distribution::Kind;
using Exchange = Communicator::Exchange;

Exchange sum_of(const Tensor& tensor) {
  return {.data = tensor.data(), .count = tensor.size(), .dtype = tensor.dtype()};
}

class Copies final : public ReplicaCopies {
 public:
  /// `value` is the same in every process. If its format is narrow, the replicas share it.
  Copies(std::string name, const Distribution& how, const Tensor& value, const WeightFormat& format,
         const Ints& shape)
      : name_(std::move(name)), how_(how), cleared_(how.replicas) {
    for (int i = 0; i < how.replicas; ++i) {
      Cell& cell = *cells_.emplace_back(std::make_shared<Cell>());
      const int rank = comm::process_rank() * how.replicas + i;
      if (format.is_narrow()) {
        cell.set_narrow(value, format, shape);
      } else if (how.kind == Kind::copies) {
        cell.set(i == 0 ? value : value.clone());
      } else if (rank == how.owner) {
        cell.set(value);
      } else if (how.kind == Kind::parts) {
        cell.set(Tensor(value.shape(), value.dtype()));
      }
    }
  }

  const Distribution& how() const { return how_; }
  const Cells& cells() const { return cells_; }

  bool is_all_here() const {
    if (how_.kind == Kind::owned) return how_.owner / how_.replicas == comm::process_rank();
    return how_.kind == Kind::copies || comm::process_count() == 1;
  }

  /// Moves this process's parts into the first of them, and returns that.
  Cell& add_up_here() const {
    for (int i = 1; i < how_.replicas; ++i) {
      if (cells_[i]->version() == cleared_[i]) continue;
      const Tensor total = cells_[0]->get().clone();
      const Tensor part = cells_[i]->get();
      comm::combine(sum_of(total), static_cast<std::byte*>(total.data()),
                    static_cast<std::byte*>(part.data()), total.bytes());
      const Tensor zeros(part.shape(), part.dtype());
      cells_[0]->set(total);
      cells_[i]->set(zeros);
      cleared_[i] = cells_[i]->version();
    }
    return *cells_[0];
  }

  Cell& whole() const override {
    if (!is_all_here()) {
      fail("'{}' lies {} of this job; call gather_state() in every process first", name_,
           how_.kind == Kind::owned ? "with another process" : "in parts with the processes");
    }
    return how_.kind == Kind::parts ? add_up_here() : *cells_[how_.owner % how_.replicas];
  }

 private:
  std::string name_;
  Distribution how_;
  Cells cells_;
  /// For each part, its version when it was last set to zero.
  mutable std::vector<std::uint64_t> cleared_;
};

std::shared_ptr<Copies> copies_in(const Cell& cell) {
  return std::static_pointer_cast<Copies>(cell.copies());
}

bool is_all_here(const Cell& cell) {
  const auto copies = copies_in(cell);
  return copies ? copies->is_all_here() : cell.has_value();
}

void take_least_of_processes(std::vector<std::int32_t>& numbers) {
  if (comm::process_count() == 1 || numbers.empty()) return;
  comm::processes().run({.data = numbers.data(),
                         .count = std::ssize(numbers),
                         .dtype = int32,
                         .combine = Communicator::Combine::min});
}

// For each cell, the lowest process that has all of its value, or else the process count.
std::vector<std::int32_t> sources_of(const std::vector<const Cell*>& cells) {
  std::vector<std::int32_t> sources;
  sources.reserve(cells.size());
  for (const Cell* cell : cells)
    sources.push_back(is_all_here(*cell) ? comm::process_rank() : comm::process_count());
  take_least_of_processes(sources);
  return sources;
}

// A value stays narrow if every process reads it in the same format.
std::vector<WeightFormat> agreed_formats(const std::vector<Redistribution>& cells) {
  std::vector<WeightFormat> formats;
  // Each format's code comes with its negative, so that one minimum gives the least and the
  // greatest.
  std::vector<std::int32_t> codes;
  for (const auto& [cell, slot, wanted] : cells) {
    const bool stays = wanted.kind == Kind::copies && cell->format().dtype == slot->dtype;
    const WeightFormat format = formats.emplace_back(stays ? cell->format() : WeightFormat());
    const std::int32_t code = 256 * static_cast<int>(format.dtype) +
                              2 * static_cast<int>(format.quantization) +
                              static_cast<int>(format.axis);
    codes.insert(codes.end(), {code, -code});
  }
  take_least_of_processes(codes);
  for (std::size_t i = 0; i < formats.size(); ++i) {
    if (codes[2 * i] != -codes[2 * i + 1]) formats[i] = {};
  }
  return formats;
}

// The same value in every process, stored in `format`.
Tensor agreed_value(const Cell& cell, const Cell::Type& type, const WeightFormat& format,
                    int source) {
  const auto own = [&] { return format.is_narrow() ? cell.stored() : cell.get(); };
  if (comm::process_count() == 1) return own();
  if (source == comm::process_count()) {
    const auto copies = copies_in(cell);
    ensure(copies && copies->how().kind == Kind::parts, "no process has a slot's value");
    const Tensor sum = copies->add_up_here().get().clone();
    comm::processes().run(sum_of(sum));
    return sum;
  }
  const DType dtype = format.is_narrow() ? format.dtype : type.dtype;
  const Tensor value = source == comm::process_rank()
                           ? own()
                           : Tensor::uninitialized(format.stored_shape(type.shape), dtype);
  Exchange exchange = sum_of(value);
  exchange.kind = Exchange::Kind::broadcast;
  exchange.root = source;
  comm::processes().run(exchange);
  return value;
}

// The names of the slots that some process cannot read.
std::set<std::string> names_to_gather(const StateTable& table) {
  std::string own;
  for (const std::string& name : table.names()) {
    const auto cell = table.find(name);
    if (cell && cell->copies() && !is_all_here(*cell)) own += name + '\0';
  }
  std::set<std::string> names;
  for (const auto& bytes : comm::processes().all_gather(std::as_bytes(std::span(own)))) {
    const auto* text = reinterpret_cast<const char*>(bytes.data());
    for (std::size_t at = 0; at < bytes.size(); at += std::strlen(text + at) + 1)
      names.emplace(text + at);
  }
  return names;
}

void gather(const StateTable& table) {
  Cells kept;
  std::vector<const Cell*> cells;
  for (const std::string& name : names_to_gather(table)) {
    cells.push_back(kept.emplace_back(table.find(name)).get());
    if (cells.back() == nullptr) fail("gather_state: '{}' is not in this process's scope", name);
  }
  const std::vector<std::int32_t> sources = sources_of(cells);
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const std::optional<Cell::Type> type = cells[i]->type();
    if (!type) fail("gather_state: a value is missing from this process's scope");
    kept[i]->set(agreed_value(*cells[i], *type, {}, sources[i]));
  }
}

}  // namespace

Distribution Distribution::of(const ir::Slot& slot, const passes::Sharding& sharding,
                              int replicas) {
  if (sharding.slots_in_parts.contains(slot.name)) return {Kind::parts, replicas};
  const auto owner = sharding.owners.find(slot.name);
  if (owner == sharding.owners.end() || owner->second.publishes) return {Kind::copies, replicas};
  return {Kind::owned, replicas, owner->second.rank};
}

bool prepare_cell(Cell& cell, const ir::Slot& slot, const Distribution& wanted,
                  const Scope& scope) {
  if (!cell.has_value()) cell.set(value_by_default(slot, scope));
  check_state_type(slot, cell);
  const auto copies = copies_in(cell);
  return copies && copies->how() == wanted;
}

void distribute(const std::vector<Redistribution>& cells) {
  std::vector<const Cell*> plain;
  plain.reserve(cells.size());
  for (const Redistribution& entry : cells) plain.push_back(entry.cell);
  const std::vector<std::int32_t> sources = sources_of(plain);
  const std::vector<WeightFormat> formats = agreed_formats(cells);
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const auto& [cell, slot, wanted] = cells[i];
    // A slot that reads a narrow value has the stored type, while the value is float32.
    const Cell::Type type = cell->type().value_or(Cell::Type{slot->shape, slot->dtype});
    const Tensor value = agreed_value(*cell, type, formats[i], sources[i]);
    cell->distribute(std::make_shared<Copies>(slot->name, wanted, value, formats[i], type.shape),
                     type, formats[i]);
  }
}

Cells copies_of(const Cell& cell) {
  const auto copies = copies_in(cell);
  if (!copies) fail("another thread set a value in the scope while a data-parallel step began");
  return copies->cells();
}

void forget_copies(Cell& cell) {
  const auto copies = copies_in(cell);
  if (copies && copies->how().kind == Kind::copies) cell.drop_copies();
}

}  // namespace runtime

void gather_state(const std::optional<Scope>& scope) {
  if (comm::process_count() > 1)
    runtime::gather(*runtime::Access::table(scope.value_or(global_scope())));
}

}  // namespace oarlock

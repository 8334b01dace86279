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

class Mirrors final : public ir::Spread {
 public:
  Mirrors(const ir::Slot& slot, const Distribution& how)
      : slot_{.name = slot.name, .shape = slot.shape, .dtype = slot.dtype}, how_(how) {
    for (int i = 0; i < how.replicas; ++i) cells_.push_back(std::make_shared<ir::Cell>());
  }

  const ir::Slot& slot() const { return slot_; }
  const Distribution& how() const { return how_; }
  const Cells& cells() const { return cells_; }
  int owning_process() const { return how_.owner / how_.replicas; }

  bool is_all_here() const {
    if (how_.kind == Kind::owned) return owning_process() == comm::process_rank();
    return how_.kind == Kind::copies || comm::process_count() == 1;
  }

  /// Returns the buffer that the scope's cell shares with a replica.
  Tensor fill(const Tensor& value) const {
    if (how_.kind == Kind::owned) {
      if (!is_all_here()) return {};
      cells_[how_.owner % how_.replicas]->set(value);
      return value;
    }
    const auto other = [&] {
      return how_.kind == Kind::copies ? value.clone() : Tensor(value.shape(), value.dtype());
    };
    cells_[0]->set(how_.kind == Kind::copies || comm::process_rank() == 0 ? value : other());
    for (int i = 1; i < how_.replicas; ++i) cells_[i]->set(other());
    return cells_[0]->get();
  }

  void add_up_here(const Tensor& own) const {
    for (int i = 1; how_.kind == Kind::parts && i < how_.replicas; ++i) {
      const Tensor part = cells_[i]->get();
      comm::combine(sum_of(own), static_cast<std::byte*>(own.data()),
                    static_cast<std::byte*>(part.data()), own.bytes());
      std::ranges::fill(std::span(static_cast<char*>(part.data()), part.bytes()), 0);
    }
  }

  void collect(const Tensor& own) const override {
    if (!is_all_here()) {
      fail("'{}' lies {} of this job; call gather_state() in every process first", slot_.name,
           how_.kind == Kind::owned ? "with another process" : "in parts with the processes");
    }
    add_up_here(own);
  }

 private:
  ir::Slot slot_;
  Distribution how_;
  Cells cells_;
};

std::shared_ptr<Mirrors> mirrors_in(const ir::Cell& cell) {
  return std::static_pointer_cast<Mirrors>(cell.spread());
}

bool is_all_here(const ir::Cell& cell) {
  const auto mirrors = mirrors_in(cell);
  return mirrors ? mirrors->is_all_here() : cell.has_value();
}

// For each cell, the lowest process that has all of its value, or else the process count.
std::vector<std::int32_t> sources_of(const std::vector<const ir::Cell*>& cells) {
  std::vector<std::int32_t> sources;
  sources.reserve(cells.size());
  for (const ir::Cell* cell : cells)
    sources.push_back(is_all_here(*cell) ? comm::process_rank() : comm::process_count());
  if (comm::process_count() > 1 && !cells.empty()) {
    comm::processes().run({.data = sources.data(),
                           .count = std::ssize(sources),
                           .dtype = int32,
                           .combine = Communicator::Combine::min});
  }
  return sources;
}

// The same value in every process.
Tensor agreed_value(const ir::Cell& cell, const Ints& shape, DType dtype, int source) {
  if (comm::process_count() == 1) return cell.get();
  if (source == comm::process_count()) {
    const auto mirrors = mirrors_in(cell);
    ensure(mirrors && mirrors->how().kind == Kind::parts, "no process has a slot's value");
    mirrors->add_up_here(cell.own());
    const Tensor sum = cell.own().clone();
    comm::processes().run(sum_of(sum));
    return sum;
  }
  const Tensor value =
      source == comm::process_rank() ? cell.get() : Tensor::uninitialized(shape, dtype);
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
    if (cell && cell->spread() && !is_all_here(*cell)) own += name + '\0';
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
  std::vector<const ir::Cell*> cells;
  for (const std::string& name : names_to_gather(table)) {
    cells.push_back(kept.emplace_back(table.find(name)).get());
    if (cells.back() == nullptr) fail("gather_state: '{}' is not in this process's scope", name);
  }
  const std::vector<std::int32_t> sources = sources_of(cells);
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const auto mirrors = mirrors_in(*cells[i]);
    const Tensor own = cells[i]->own();
    kept[i]->set(agreed_value(*cells[i], mirrors ? mirrors->slot().shape : own.shape(),
                              mirrors ? mirrors->slot().dtype : own.dtype(), sources[i]));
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

bool prepare_cell(ir::Cell& cell, const ir::Slot& slot, const Distribution& wanted,
                  const Scope& scope) {
  if (!cell.has_value()) cell.set(value_by_default(slot, scope));
  const Tensor own = cell.own();
  if (own.defined()) check_state_type(slot.name, slot.shape, slot.dtype, own);
  const auto mirrors = mirrors_in(cell);
  return mirrors && mirrors->how() == wanted;
}

void distribute(const std::vector<Redistribution>& cells) {
  std::vector<const ir::Cell*> plain;
  plain.reserve(cells.size());
  for (const Redistribution& entry : cells) plain.push_back(entry.cell);
  const std::vector<std::int32_t> sources = sources_of(plain);
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const auto& [cell, slot, wanted] = cells[i];
    const auto mirrors = std::make_shared<Mirrors>(*slot, wanted);
    cell->set(mirrors->fill(agreed_value(*cell, slot->shape, slot->dtype, sources[i])), mirrors);
  }
}

Cells mirrors_of(const ir::Cell& cell) {
  const auto mirrors = mirrors_in(cell);
  if (!mirrors) fail("another thread set a value in the scope while a data-parallel step began");
  return mirrors->cells();
}

void forget_copies(ir::Cell& cell) {
  const auto mirrors = mirrors_in(cell);
  if (mirrors && mirrors->how().kind == Kind::copies) cell.overwritten(cell.own());
}

}  // namespace runtime

void gather_state(const std::optional<Scope>& scope) {
  if (comm::process_count() > 1)
    runtime::gather(*runtime::Access::table(scope.value_or(global_scope())));
}

}  // namespace oarlock

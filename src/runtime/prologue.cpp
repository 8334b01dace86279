#include "runtime/prologue.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace oarlock::runtime {
namespace {

using Home = Buffer::Home;

std::string form_key(const std::string& meaning, const std::string& sources, const Device& device) {
  return fmt::format("{} of{} at {}", meaning, sources, static_cast<const void*>(&device));
}

std::string source_name(std::uint64_t id, std::size_t output = 0) {
  return fmt::format(" {}.{}", id, output);
}

// The version of a derived value is a hash of those of its sources. This is SplitMix64's mixer.
std::uint64_t with_source(std::uint64_t version, std::uint64_t source) {
  std::uint64_t mixed = version + source + 0x9E3779B97F4A7C15U;
  mixed = (mixed ^ (mixed >> 30U)) * 0xBF58476D1CE4E5B9U;
  mixed = (mixed ^ (mixed >> 27U)) * 0x94D049BB133111EBU;
  return mixed ^ (mixed >> 31U);
}

std::int64_t bytes_of(const Plan::Derivation& derivation) {
  return std::reduce(derivation.output_bytes.begin(), derivation.output_bytes.end());
}

}  // namespace

Prologue::Prologue(const Plan& plan, ConstantPool& pool, const Device& device)
    : plan_(plan), pool_(pool), device_(device), progress_(plan.derivations().size()) {
  for (const Tensor& constant : plan.constants()) constant_cells_.push_back(pool.cell_of(constant));
  for (const Plan::Derivation& derivation : plan.derivations()) {
    for (const Location& input : derivation.inputs) {
      if (input.home == Home::slot) sources_.emplace_back(input.index, 0);
    }
  }
}

void Prologue::find_forms(const Cells& cells) {
  const auto is_same = [&](const auto& source) {
    return cells[source.first]->id() == source.second;
  };
  if (!is_new() && std::ranges::all_of(sources_, is_same)) return;
  std::vector<std::shared_ptr<DerivedForm>> forms;
  // A form belongs to the cell of its first source.
  std::vector<Cell*> owners;
  for (const Plan::Derivation& derivation : plan_.derivations()) {
    std::string sources;
    Cell* owner = nullptr;
    for (const Location& input : derivation.inputs) {
      Cell* cell = nullptr;
      if (input.home == Home::derived) {
        const std::size_t producer = plan_.producer_of(input.index);
        cell = owners[producer];
        sources += source_name(forms[producer]->id(),
                               input.index - plan_.derivations()[producer].first_output);
      } else {
        cell = (input.home == Home::slot ? cells : constant_cells_)[input.index].get();
        sources += source_name(cell->id());
      }
      if (owner == nullptr) owner = cell;
    }
    owners.push_back(owner != nullptr ? owner : &pool_.sizes());
    forms.push_back(owners.back()->form(form_key(derivation.meaning, sources, device_)));
  }
  forms_ = std::move(forms);
  for (auto& [slot, id] : sources_) id = cells[slot]->id();
}

std::int64_t Prologue::missing_bytes(const Cells& cells) {
  find_forms(cells);
  std::int64_t total = 0;
  for (std::size_t id = 0; id < forms_.size(); ++id) {
    const Plan::Derivation& derivation = plan_.derivations()[id];
    if (derivation.is_kept && forms_[id]->buffers().empty()) total += bytes_of(derivation);
  }
  return total;
}

bool Prologue::bind(const Cells& cells, std::span<const std::uint64_t> versions,
                    Bindings& bindings) {
  for (std::size_t i = constants_.size(); i < constant_cells_.size(); ++i) {
    const Tensor& constant = plan_.constants()[i];
    constants_.push_back(
        constant_cells_[i]->on(device_, constant.shape(), constant.dtype()).buffer);
  }
  bindings.constants.clear();
  for (const DeviceBuffer& constant : constants_) bindings.constants.push_back(constant.address());

  finish(false);
  find_forms(cells);
  const std::vector<Plan::Derivation>& derivations = plan_.derivations();
  for (std::size_t id = 0; id < derivations.size(); ++id) {
    std::uint64_t& version = progress_[id].version = 0;
    for (const Location& input : derivations[id].inputs) {
      if (input.home == Home::slot) version = with_source(version, versions[input.index]);
      if (input.home == Home::derived)
        version = with_source(version, progress_[plan_.producer_of(input.index)].version);
    }
  }
  bindings.derived.resize(plan_.derived_count());
  for (std::size_t id = derivations.size(); id-- > 0;) {
    Progress& own = progress_[id];
    if (!derivations[id].is_kept && own.readers == 0) continue;
    if (forms_[id]->find(own.version, own.outputs)) {
      bind_outputs(id, bindings);
      continue;
    }
    missing_.push_back(id);
    for (const Location& input : derivations[id].inputs) {
      if (input.home == Home::derived) ++progress_[plan_.producer_of(input.index)].readers;
    }
  }
  return missing_.empty();
}

void Prologue::launch(Stream& stream, Bindings& bindings, std::int64_t arena_bytes, bool timed) {
  auto next = missing_.rbegin();
  for (std::size_t id = 0; id < progress_.size(); ++id) {
    const bool records = timed && plan_.derivations()[id].is_recurring;
    if (records) stream.record_time();
    if (next != missing_.rend() && *next == id) {
      launch_one(*next++, stream, bindings, arena_bytes);
      free_sources(id, stream);
    }
    if (records) stream.record_time();
  }
}

void Prologue::launch_one(std::size_t id, Stream& stream, Bindings& bindings,
                          std::int64_t arena_bytes) {
  const Plan::Derivation& derivation = plan_.derivations()[id];
  prepare_outputs(id, bindings);
  inputs_.clear();
  for (const Location& input : derivation.inputs) inputs_.push_back(bindings.address_of(input));
  DeviceAddress scratch = bindings.arena;
  if (const std::int64_t bytes = derivation.kernel.scratch_bytes; bytes > arena_bytes) {
    if (scratch_.empty() || scratch_.back().bytes() < bytes)
      scratch_.push_back(device_.allocate(bytes));
    scratch = scratch_.back().address();
  }
  stream.launch({.kernel = derivation.kernel,
                 .inputs = inputs_,
                 .outputs = std::span(bindings.derived)
                                .subspan(derivation.first_output, derivation.output_bytes.size()),
                 .scratch = scratch,
                 .status = bindings.status,
                 .check = derivation.check,
                 .guarded = true});
}

// Without this, all of a model's scaled weights would wait beside their packed forms.
void Prologue::free_sources(std::size_t id, Stream& stream) {
  constexpr std::int64_t kLeastFreedEarly = std::int64_t{1} << 20;
  for (const Location& input : plan_.derivations()[id].inputs) {
    if (input.home != Home::derived) continue;
    const std::size_t producer = plan_.producer_of(input.index);
    const Plan::Derivation& source = plan_.derivations()[producer];
    if (--progress_[producer].readers > 0 || source.is_kept || bytes_of(source) < kLeastFreedEarly)
      continue;
    stream.synchronize();
    progress_[producer].outputs.clear();
  }
}

void Prologue::prepare_outputs(std::size_t id, Bindings& bindings) {
  std::vector<DeviceBuffer>& outputs = progress_[id].outputs = forms_[id]->release();
  if (outputs.empty()) {
    for (const std::int64_t bytes : plan_.derivations()[id].output_bytes)
      outputs.push_back(device_.allocate(bytes));
  }
  bind_outputs(id, bindings);
}

void Prologue::bind_outputs(std::size_t id, Bindings& bindings) const {
  std::size_t index = plan_.derivations()[id].first_output;
  for (const DeviceBuffer& output : progress_[id].outputs)
    bindings.derived[index++] = output.address();
}

void Prologue::finish(bool is_complete) {
  for (const std::size_t id : missing_) {
    if (is_complete && plan_.derivations()[id].is_kept)
      forms_[id]->store(progress_[id].version, std::move(progress_[id].outputs));
  }
  missing_.clear();
  scratch_.clear();
  for (Progress& own : progress_) {
    own.outputs.clear();
    own.readers = 0;
  }
}

std::shared_ptr<DerivedForm> stored_cast_form(Cell& cell, DType dtype, const Device& device) {
  return cell.form(form_key(stored_cast_meaning(dtype), source_name(cell.id()), device));
}

std::shared_ptr<DerivedForm> store_cast(Cell& cell, DType dtype, const Device& device) {
  // The version is read first, so that a value which is set meanwhile makes the form stale.
  const std::uint64_t version = cell.version();
  const std::shared_ptr<DerivedForm> form = stored_cast_form(cell, dtype, device);
  form->store(with_source(0, version), {device.upload(cell.get().converted(dtype))});
  return form;
}

}  // namespace oarlock::runtime

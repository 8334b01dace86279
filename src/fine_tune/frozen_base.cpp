#include "fine_tune/frozen_base.h"

#include "base/error.h"

namespace oarlock::fine_tune {

FrozenBase::FrozenBase(const nn::Layer& network, const NamedParameters& stored,
                       bool may_leave_out) {
  std::set<std::string> slots;
  for (const auto& entry : stored) slots.insert(entry.second.name());
  for (const auto& [name, parameter] : network.named_state()) {
    if (!slots.contains(parameter.name())) continue;
    from_files_.insert(name);
    if (may_leave_out && parameter.is_weight()) unchanged_.insert(name);
  }
}

void FrozenBase::forget(const NamedParameters& changed) {
  for (const auto& entry : changed) {
    unchanged_.erase(entry.first);
    checksums_.erase(entry.first);
  }
}

bool FrozenBase::leaves_out(const NamedParameters::value_type& entry) const {
  return unchanged_.contains(entry.first) && !entry.second.attr().trainable;
}

NamedParameters FrozenBase::saved(NamedParameters state) const {
  std::erase_if(state, [&](const auto& entry) { return leaves_out(entry); });
  return state;
}

Metadata FrozenBase::record(NamedParameters state) {
  std::erase_if(state, [&](const auto& entry) { return !leaves_out(entry); });
  if (state.empty()) return {};
  return {{kBaseKey, checksum_of(state)}};
}

NamedParameters FrozenBase::expected_in(const Checkpoint& file, const NamedParameters& state) {
  if (!file.layout || !file.metadata.contains(kBaseKey)) return state;
  NamedParameters expected;
  NamedParameters absent;
  for (const auto& entry : state) {
    const bool is_absent = is_from_files(entry.first) && !file.tensors.contains(entry.first);
    (is_absent ? absent : expected).push_back(entry);
  }
  if (!absent.empty() && checksum_of(absent) != file.metadata.at(kBaseKey)) {
    fail(
        "the checkpoint holds only what was trained, and that was trained on another base model: "
        "name the model that its run began with, or give a new run another folder");
  }
  return expected;
}

std::string FrozenBase::checksum_of(const NamedParameters& state) {
  train::WeightChecksums all;
  for (const auto& entry : state) {
    const std::string& name = entry.first;
    all[name] =
        checksums_.contains(name) ? checksums_[name] : train::checksums_of({entry}).at(name);
    if (leaves_out(entry)) checksums_[name] = all[name];
  }
  return std::to_string(train::joint_checksum(all));
}

void FrozenBase::quantize(const nn::Layer& network, const std::vector<InputSpec>& inputs,
                          nn::Quantization format) {
  if (format == nn::Quantization::none) return;
  const NamedParameters state = network.named_state();
  for (const nn::FrozenMatrix& matrix : nn::frozen_matrices(network, inputs)) {
    if (!quantized_.insert(matrix.weight.name()).second) continue;
    for (const auto& entry : state) {
      if (entry.second == matrix.weight && leaves_out(entry)) checksum_of({entry});
    }
    matrix.weight.initialize();
    nn::quantize(matrix.weight, format, matrix.axis);
  }
}

}  // namespace oarlock::fine_tune

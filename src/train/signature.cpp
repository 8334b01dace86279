#include "train/signature.h"

#include "base/error.h"
#include "ir/type.h"

namespace oarlock::train {
namespace {

/// A stray float64 array must not promote a whole network.
InputSpec spec_of(const Tensor& field) {
  InputSpec spec{.shape = ir::to_shape(field.shape()),
                 .dtype = field.dtype() == float64 ? float32 : field.dtype()};
  if (!spec.shape.empty()) spec.shape.front() = -1;
  return spec;
}

/// A column of labels is as often [N] as [N, 1].
Tensor with_rank_of(const InputSpec& spec, const Tensor& field) {
  Ints shape = field.shape();
  if (shape.size() + 1 == spec.shape.size() && spec.shape.back() == 1) {
    shape.push_back(1);
  } else if (shape.size() == spec.shape.size() + 1 && shape.back() == 1) {
    shape.pop_back();
  }
  return field.reshaped(shape);
}

}  // namespace

std::int64_t Batch::samples() const {
  return inputs.empty() || inputs.front().shape().empty() ? 1 : inputs.front().shape().front();
}

Signature::Signature(std::string noun, std::vector<InputSpec> specs)
    : noun_(std::move(noun)),
      specs_(std::move(specs)),
      declared_(!specs_.empty()),
      known_(declared_) {
  name_specs();
}

void Signature::name_specs() {
  for (std::size_t i = 0; i < specs_.size(); ++i) {
    if (!specs_[i].name.empty()) continue;
    specs_[i].name = specs_.size() == 1 ? noun_ : fmt::format("{}_{}", noun_, i);
  }
}

bool Signature::follow(const std::vector<Tensor>& fields) {
  if (declared_) return false;
  bool changed = !known_ || fields.size() != specs_.size();
  if (changed) specs_.assign(fields.size(), {});
  known_ = true;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    InputSpec wanted = spec_of(fields[i]);
    const InputSpec& old = specs_[i];
    if (wanted.shape.size() == old.shape.size()) {
      for (std::size_t axis = 0; axis < old.shape.size(); ++axis) {
        if (wanted.shape[axis] != old.shape[axis]) wanted.shape[axis] = -1;
      }
    }
    if (wanted.shape == old.shape && wanted.dtype == old.dtype) continue;
    specs_[i] = wanted;
    changed = true;
  }
  name_specs();
  return changed;
}

Variables Signature::declare() const {
  Variables feeds;
  for (const InputSpec& spec : specs_) feeds.push_back(data(spec.name, spec.shape, spec.dtype));
  return feeds;
}

void Signature::bind(const std::vector<Tensor>& fields, Feed& feed) const {
  if (fields.size() != specs_.size()) {
    fail("the model takes {} {}{}, but the batch has {}", specs_.size(), noun_,
         specs_.size() == 1 ? "" : "s", fields.size());
  }
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const InputSpec& spec = specs_[i];
    if (!fields[i].defined()) fail("the {} '{}' holds nothing", noun_, spec.name);
    const Tensor field = with_rank_of(spec, fields[i]);
    try {
      feed[spec.name] = field.dtype() == spec.dtype ? field : field.converted(spec.dtype);
    } catch (const Error& error) {
      fail("the {} '{}': {}", noun_, spec.name, error.what());
    }
  }
}

}  // namespace oarlock::train

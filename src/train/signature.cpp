#include "train/signature.h"

#include <algorithm>

#include "base/error_context.h"
#include "ir/type.h"
#include "train/ranks.h"

namespace oarlock::train {
namespace {

InputSpec spec_of(const Tensor& field, DType precision) {
  InputSpec spec{.shape = ir::to_shape(field.shape()),
                 .dtype = field.dtype() == float64 ? precision : field.dtype()};
  if (!spec.shape.empty()) spec.shape.front() = -1;
  return spec;
}

/// A column of labels may come as [N] or as [N, 1], whichever the spec has.
Tensor with_rank_of(const InputSpec& spec, const Tensor& field) {
  Ints shape = field.shape();
  if (shape.size() + 1 == spec.shape.size() && spec.shape.back() == 1) {
    shape.push_back(1);
  } else if (shape.size() == spec.shape.size() + 1 && shape.back() == 1) {
    shape.pop_back();
  }
  return field.reshaped(shape);
}

Tensor without_samples(const InputSpec& spec, const Tensor& field) {
  Ints shape = field.shape();
  if (shape.empty() || spec.shape.empty() || !is_free(spec.shape.front())) return field;
  shape.front() = 0;
  return Tensor(shape, field.dtype());
}

/// Encodes a spec for other ranks as its dtype, followed by its sizes.
Tensor encoded(const InputSpec& spec) {
  Ints numbers = ir::to_ints(spec.shape);
  numbers.insert(numbers.begin(), static_cast<std::int64_t>(spec.dtype));
  return {{std::ssize(numbers)}, numbers};
}

InputSpec decoded(const Tensor& tensor) {
  const auto numbers = tensor.span<const std::int64_t>();
  return {.shape = Shape(numbers.begin() + 1, numbers.end()),
          .dtype = static_cast<DType>(numbers.front())};
}

}  // namespace

bool is_free(const Dim& size) { return !size.is_known() || size == -1; }

std::int64_t Batch::samples() const {
  if (idle) return 0;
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

DType Signature::precision() const {
  return std::ranges::count(specs_, float64, &InputSpec::dtype) > 0 ? float64 : float32;
}

bool Signature::infer_from(const std::vector<Tensor>& fields, DType precision) {
  if (declared_) return false;
  std::vector<InputSpec> seen(fields.size());
  std::ranges::transform(fields, seen.begin(),
                         [&](const Tensor& field) { return spec_of(field, precision); });
  return widen(std::move(seen));
}

void Signature::merge_across_ranks() {
  if (declared_) return;
  std::vector<Tensor> own(specs_.size());
  std::ranges::transform(specs_, own.begin(), encoded);
  known_ = false;
  for (const std::vector<Tensor>& theirs : gather_from_ranks(own)) {
    std::vector<InputSpec> seen(theirs.size());
    std::ranges::transform(theirs, seen.begin(), decoded);
    widen(std::move(seen));
  }
}

bool Signature::widen(std::vector<InputSpec> seen) {
  bool changed = !known_ || seen.size() != specs_.size();
  if (changed) specs_.assign(seen.size(), {});
  known_ = true;
  for (std::size_t i = 0; i < seen.size(); ++i) {
    InputSpec& wanted = seen[i];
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

void Signature::bind(const std::vector<Tensor>& fields, Feed& feed, bool idle) const {
  if (fields.size() != specs_.size()) {
    fail("the model takes {} {}{}, but the batch has {}", specs_.size(), noun_,
         specs_.size() == 1 ? "" : "s", fields.size());
  }
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const InputSpec& spec = specs_[i];
    if (!fields[i].defined()) fail("the {} '{}' holds nothing", noun_, spec.name);
    const Tensor field = with_rank_of(spec, idle ? without_samples(spec, fields[i]) : fields[i]);
    if (field.dtype() == spec.dtype) {
      feed[spec.name] = field;
      continue;
    }
    feed[spec.name] = with_context(fmt::format("the {} '{}'", noun_, spec.name),
                                   [&] { return field.converted(spec.dtype); });
  }
}

}  // namespace oarlock::train

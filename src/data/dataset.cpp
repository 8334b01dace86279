#include <cmath>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "base/ints.h"
#include "data/batching.h"
#include "data/checksum.h"
#include "data/draws.h"
#include "data/indices.h"
#include "oarlock/io.h"

namespace oarlock::io {
namespace {

Fields room_for(const Fields& first, const Ints& indices) {
  if (first.empty()) fail("sample {} has no fields", indices[0]);
  Fields stacked;
  for (const Tensor& field : first) {
    Ints shape = field.shape();
    shape.insert(shape.begin(), std::ssize(indices));
    stacked.push_back(Tensor::uninitialized(shape, field.dtype()));
  }
  return stacked;
}

void place(const Tensor& field, const Tensor& stacked, std::size_t position, const Ints& indices,
           std::size_t row) {
  if (!field.defined()) fail("field {} of sample {} holds nothing", position, indices[row]);
  const Ints shape(stacked.shape().begin() + 1, stacked.shape().end());
  if (field.shape() != shape || field.dtype() != stacked.dtype()) {
    fail("cannot make a batch: field {} is {}{} in sample {}, but {}{} in sample {}", position,
         to_string(field.dtype()), to_string(field.shape()), indices[row],
         to_string(stacked.dtype()), to_string(shape), indices[0]);
  }
  if (field.size() == 0) return;
  std::memcpy(static_cast<char*>(stacked.data()) + row * field.bytes(), field.data(),
              field.bytes());
}

/// The Fisher-Yates shuffle of the numbers that `at` gives by their position.
template <class At>
void shuffle(std::size_t count, std::uint64_t seed, std::int64_t epoch, const At& at) {
  for (std::size_t left = count; left > 1; --left) {
    std::swap(at(left - 1), at(draw(seed, Stream::order, epoch, left) % left));
  }
}

}  // namespace

void check_indices(const Ints& indices, std::int64_t samples) {
  for (const std::int64_t index : indices) {
    if (index < 0 || index >= samples)
      fail("sample {} is outside a data set of {}", index, samples);
  }
}

Fields Dataset::sample(std::int64_t index) const {
  Fields fields = batch({index});
  for (Tensor& field : fields) {
    if (field.shape().empty()) fail("each tensor of a batch needs an axis of samples");
    field = field.reshaped({field.shape().begin() + 1, field.shape().end()});
  }
  return fields;
}

Fields SampleDataset::batch(const Ints& indices) const {
  check_indices(indices, size());
  if (indices.empty()) fail("a batch needs at least one sample");
  Fields stacked;
  for (std::size_t row = 0; row < indices.size(); ++row) {
    const DrawGuard draws(indices[row]);
    const Fields fields = sample(indices[row]);
    if (row == 0) stacked = room_for(fields, indices);
    if (fields.size() != stacked.size()) {
      fail("sample {} has {} field(s), but sample {} has {}", indices[row], fields.size(),
           indices[0], stacked.size());
    }
    for (std::size_t i = 0; i < fields.size(); ++i) place(fields[i], stacked[i], i, indices, row);
  }
  return stacked;
}

TensorDataset::TensorDataset(Fields fields) : fields_(std::move(fields)) {
  if (fields_.empty()) fail("a TensorDataset needs at least one tensor");
  for (const Tensor& field : fields_) {
    if (field.shape().empty()) fail("each tensor of a data set needs an axis of samples");
    if (field.shape()[0] != fields_[0].shape()[0]) {
      fail("the tensors of a data set hold different numbers of samples: {} and {}",
           fields_[0].shape()[0], field.shape()[0]);
    }
  }
}

std::int64_t TensorDataset::size() const { return fields_[0].shape()[0]; }

Fields TensorDataset::batch(const Ints& indices) const {
  check_indices(indices, size());
  Fields result;
  for (const Tensor& field : fields_) {
    Ints shape = field.shape();
    shape[0] = std::ssize(indices);
    const Tensor& rows = result.emplace_back(Tensor::uninitialized(shape, field.dtype()));
    if (rows.size() == 0) continue;
    const std::size_t row_bytes = rows.bytes() / indices.size();
    for (std::size_t i = 0; i < indices.size(); ++i) {
      std::memcpy(static_cast<char*>(rows.data()) + i * row_bytes,
                  static_cast<const char*>(field.data()) + indices[i] * row_bytes, row_bytes);
    }
  }
  return result;
}

std::optional<std::uint32_t> TensorDataset::checksum() const {
  Checksum sum;
  for (const Tensor& field : fields_) sum.add(field);
  return sum.value();
}

Subset::Subset(DatasetPtr dataset, Ints indices)
    : dataset_(std::move(dataset)), indices_(std::move(indices)) {
  if (!dataset_) fail("a Subset needs a data set");
  check_indices(indices_, dataset_->size());
}

std::int64_t Subset::size() const { return std::ssize(indices_); }

Fields Subset::batch(const Ints& indices) const {
  check_indices(indices, size());
  Ints chosen;
  for (const std::int64_t index : indices) chosen.push_back(indices_[index]);
  return dataset_->batch(chosen);
}

std::optional<std::uint32_t> Subset::checksum() const {
  const std::optional<std::uint32_t> whole = dataset_->checksum();
  if (!whole) return std::nullopt;
  return Checksum().add(Ints{*whole}).add(indices_).value();
}

std::int64_t held_out_count(std::int64_t samples, double share) {
  if (!(share > 0 && share < 1)) fail("eval_split must lie between 0 and 1, not {}", share);
  const std::int64_t held = std::llround(share * static_cast<double>(samples));
  if (held == 0 || held == samples) {
    fail("an eval_split (--eval-split) of {} of {} samples leaves none to {} on", share, samples,
         held == 0 ? "evaluate" : "train");
  }
  return held;
}

Ints permutation(std::int64_t count, std::uint64_t seed, std::int64_t epoch) {
  if (count < 0) fail("cannot shuffle {} samples", count);
  Ints order = iota(count);
  shuffle(count, seed, epoch, [&](std::size_t i) -> std::int64_t& { return order[i]; });
  return order;
}

std::vector<Ints> epoch_batches(std::int64_t samples, const BatchOptions& options,
                                std::int64_t epoch) {
  if (options.batch_size < 1) fail("the batch size must be positive, not {}", options.batch_size);
  if (samples < 0) fail("a data set cannot have {} samples", samples);
  const std::int64_t size = options.batch_size;
  std::vector<Ints> batches;
  for (std::int64_t start = 0; start < samples; start += std::ssize(batches.back())) {
    Ints& batch = batches.emplace_back(std::min(size, samples - start));
    std::iota(batch.begin(), batch.end(), start);
  }
  // The shuffle is in place, since the indices weigh as much as two columns of a table.
  const auto at = [&](std::size_t i) -> std::int64_t& { return batches[i / size][i % size]; };
  if (options.shuffle) shuffle(samples, options.seed, epoch, at);
  if (options.drop_last && samples % size != 0) batches.pop_back();
  return batches;
}

}  // namespace oarlock::io

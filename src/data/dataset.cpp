#include <cstring>

#include "base/error.h"
#include "base/ints.h"
#include "base/philox.h"
#include "data/indices.h"
#include "oarlock/io.h"

namespace oarlock::io {

void check_indices(const Ints& indices, std::int64_t samples) {
  for (const std::int64_t index : indices) {
    if (index < 0 || index >= samples)
      fail("sample {} is outside a data set of {}", index, samples);
  }
}

TensorDataset::TensorDataset(std::vector<Tensor> fields) : fields_(std::move(fields)) {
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

std::vector<Tensor> TensorDataset::batch(const Ints& indices) const {
  check_indices(indices, size());
  std::vector<Tensor> result;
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

Subset::Subset(DatasetPtr dataset, Ints indices)
    : dataset_(std::move(dataset)), indices_(std::move(indices)) {
  if (!dataset_) fail("a Subset needs a data set");
  check_indices(indices_, dataset_->size());
}

std::int64_t Subset::size() const { return std::ssize(indices_); }

std::vector<Tensor> Subset::batch(const Ints& indices) const {
  check_indices(indices, size());
  Ints chosen;
  for (const std::int64_t index : indices) chosen.push_back(indices_[index]);
  return dataset_->batch(chosen);
}

Ints permutation(std::int64_t count, std::uint64_t seed, std::int64_t epoch) {
  if (count < 0) fail("cannot shuffle {} samples", count);
  // Programs number their streams from 0, so they never reach this one.
  const RandomKey key{.seed = seed, .stream = ~0U, .step = static_cast<std::uint32_t>(epoch)};
  Ints order = iota(count);
  for (std::size_t left = order.size(); left > 1; --left) {
    const auto words = philox(key, left);
    const std::uint64_t draw = (std::uint64_t{words[0]} << 32U) | words[1];
    std::swap(order[left - 1], order[draw % left]);
  }
  return order;
}

std::vector<Ints> epoch_batches(std::int64_t samples, const BatchOptions& options,
                                std::int64_t epoch) {
  if (options.batch_size < 1) fail("the batch size must be positive, not {}", options.batch_size);
  if (samples < 0) fail("a data set cannot have {} samples", samples);
  const Ints order = options.shuffle ? permutation(samples, options.seed, epoch) : iota(samples);
  std::vector<Ints> batches;
  for (std::int64_t start = 0; start < samples;) {
    const std::int64_t size = std::min(options.batch_size, samples - start);
    if (size < options.batch_size && options.drop_last) break;
    batches.emplace_back(order.begin() + start, order.begin() + start + size);
    start += size;
  }
  return batches;
}

}  // namespace oarlock::io

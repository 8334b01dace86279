#include "fine_tune/language/next_tokens.h"

#include <algorithm>
#include <vector>

#include "data/indices.h"

namespace oarlock::fine_tune {

io::Fields NextTokens::batch(const Ints& indices) const {
  io::check_indices(indices, size());
  std::vector<io::TokenSample> rows;
  std::int64_t length = 1;
  for (const std::int64_t index : indices) {
    rows.push_back(samples_->at(index));
    // The last token is only a label.
    length = std::max(length, std::ssize(rows.back().ids) - 1);
  }
  const Ints shape = {std::ssize(rows), length};
  const Tensor ids = Tensor::full(shape, 0, int64);
  const Tensor labels = Tensor::full(shape, kNoLabel, int64);
  for (std::int64_t row = 0; row < std::ssize(rows); ++row) {
    const io::TokenSample& sample = rows[row];
    for (std::int64_t i = 0; i + 1 < std::ssize(sample.ids); ++i) {
      ids.span<std::int64_t>()[row * length + i] = sample.ids[i];
      if (sample.trained[i + 1]) labels.span<std::int64_t>()[row * length + i] = sample.ids[i + 1];
    }
  }
  return {ids, labels};
}

std::int64_t NextTokens::trained_tokens() const {
  std::int64_t count = 0;
  for (std::int64_t i = 0; i < size(); ++i) count += samples_->trained_count(i);
  return count;
}

}  // namespace oarlock::fine_tune

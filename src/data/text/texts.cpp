// Texts as padded batches of ids.

#include <algorithm>
#include <numeric>

#include "base/error_context.h"
#include "data/checksum.h"
#include "data/indices.h"
#include "oarlock/io/text.h"

namespace oarlock::io {

Texts::Texts(const std::vector<std::vector<std::string>>& columns, const Tensor& labels,
             TextOptions options)
    : options_(std::move(options)) {
  if (columns.empty() || columns.size() > 2 || columns.front().size() != columns.back().size()) {
    fail("a tokenizer takes one column of texts, or two of the same length");
  }
  options_.max_length = options_.max_length.value_or(options_.tokenizer.max_length());
  if (options_.fixed_length && options_.max_length == 0) fail("fixed_length needs a max_length");
  for (std::size_t i = 0; i < columns.front().size(); ++i) {
    std::optional<std::string_view> pair;
    if (columns.size() == 2) pair = columns.back()[i];
    Encoding encoding = with_context(fmt::format("text {}", i + 1), [&] {
      return options_.tokenizer.encode(columns.front()[i], pair,
                                       {.max_length = options_.max_length});
    });
    rows_.push_back({std::move(encoding.ids), std::move(encoding.type_ids)});
    longest_ = std::max(longest_, std::ssize(rows_.back().ids));
  }
  if (labels.defined() && labels_.emplace(Fields{labels}).size() != std::ssize(rows_)) {
    fail("there are {} texts but {} labels", rows_.size(), labels.shape().front());
  }
}

std::optional<std::uint32_t> Texts::checksum() const {
  Checksum sum;
  for (const Row& row : rows_) sum.add(row.ids);
  if (labels_) sum.add(Ints{labels_->checksum().value_or(0)});
  return sum.value();
}

Fields Texts::batch(const Ints& indices) const {
  check_indices(indices, size());
  std::int64_t length = options_.fixed_length ? options_.max_length.value_or(1) : 1;
  for (const std::int64_t index : indices) length = std::max(length, std::ssize(rows_[index].ids));
  const PaddingSide side = options_.padding_side.value_or(options_.tokenizer.padding_side());
  Fields fields;
  for (const TokenField field : options_.fields) {
    std::int64_t padding = field == TokenField::key_padding_mask ? 1 : 0;
    if (field == TokenField::input_ids) padding = options_.tokenizer.pad_id();
    fields.push_back(
        Tensor::full({std::ssize(indices), length}, static_cast<double>(padding), int64));
    std::int64_t* out = fields.back().span<std::int64_t>().data();
    for (const std::int64_t index : indices) {
      const Row& row = rows_[index];
      std::int64_t* start = side == PaddingSide::left ? out + length - row.ids.size() : out;
      if (field == TokenField::attention_mask || field == TokenField::key_padding_mask) {
        std::fill_n(start, row.ids.size(), 1 - padding);
      } else if (field == TokenField::position_ids) {
        std::iota(start, start + row.ids.size(), 0);
      } else {
        std::ranges::copy(field == TokenField::input_ids ? row.ids : row.type_ids, start);
      }
      out += length;
    }
  }
  if (labels_) fields.push_back(labels_->batch(indices).front());
  return fields;
}

}  // namespace oarlock::io

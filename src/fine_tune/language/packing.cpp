#include "fine_tune/language/packing.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/ints.h"
#include "fine_tune/language/next_tokens.h"

namespace oarlock::fine_tune {
namespace {

using std::int64_t;

/// How many tokens each sample takes from the one before it.
Ints shared_lengths(std::span<const LabelledTokens> samples, bool share_prefixes) {
  Ints shared(samples.size());
  for (std::size_t i = 1; share_prefixes && i < samples.size(); ++i) {
    const auto& ids = samples[i].ids;
    shared[i] = std::ranges::mismatch(ids, samples[i - 1].ids).in1 - ids.begin();
  }
  return shared;
}

PackedRow pack_row(std::span<const LabelledTokens> samples, bool share_prefixes) {
  const Ints shared = shared_lengths(samples, share_prefixes);
  PackedRow row;
  std::vector<std::pair<int64_t, int64_t>> labels;
  // The index of each token of the sample in hand.
  Ints path;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    const LabelledTokens& sample = samples[i];
    path.resize(shared[i]);
    for (int64_t position = shared[i]; position < std::ssize(sample.ids); ++position) {
      path.push_back(std::ssize(row.ids));
      row.ids.push_back(sample.ids[position]);
      row.positions.push_back(position);
    }
    row.key_ends.resize(row.ids.size());
    for (std::size_t position = 0; position < path.size(); ++position) {
      row.key_ends[path[position]] = std::ssize(row.ids);
      if (sample.labels[position] != kNoLabel)
        labels.emplace_back(path[position], sample.labels[position]);
    }
  }
  std::ranges::sort(labels);
  for (const auto& [token, label] : labels) {
    row.labelled.push_back(token);
    row.labels.push_back(label);
  }
  return row;
}

int64_t rounded_up(int64_t size, int64_t steps_per_doubling) {
  constexpr int64_t kLeastStep = 8;
  const auto octave = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(size)));
  const int64_t step = std::max(octave / steps_per_doubling, kLeastStep);
  return std::max<int64_t>(ceil_div(size, step), 1) * step;
}

}  // namespace

std::vector<LabelledTokens> labelled_rows(const Tensor& ids, const Tensor& labels) {
  const int64_t width = ids.shape().back();
  std::vector<LabelledTokens> rows;
  for (int64_t first = 0; first < ids.size(); first += width) {
    const auto row = labels.span<const int64_t>().subspan(first, width);
    std::size_t length = row.size();
    while (length > 0 && row[length - 1] == kNoLabel) --length;
    if (length > 0)
      rows.push_back({ids.span<const int64_t>().subspan(first, length), row.first(length)});
  }
  return rows;
}

void PackedRow::pad(int64_t length, int64_t label_count) {
  ids.resize(length);
  positions.resize(length);
  while (std::ssize(key_ends) < length) key_ends.push_back(std::ssize(key_ends) + 1);
  labelled.resize(label_count, length - 1);
  labels.resize(label_count, kNoLabel);
}

std::vector<PackedRow> pack_rows(std::vector<LabelledTokens> samples, int64_t most_rows,
                                 bool share_prefixes) {
  // In this order, a sample shares more with its predecessor than with any earlier one.
  if (share_prefixes)
    std::ranges::stable_sort(samples, std::ranges::lexicographical_compare, &LabelledTokens::ids);
  const Ints shared = shared_lengths(samples, share_prefixes);
  const auto new_tokens = [&](int64_t i) { return std::ssize(samples[i].ids) - shared[i]; };
  const int64_t count = std::ssize(samples);
  int64_t left = 0;
  for (int64_t i = 0; i < count; ++i) left += new_tokens(i);

  std::vector<PackedRow> rows;
  int64_t first = 0;
  do {
    const int64_t rows_left = most_rows - std::ssize(rows);
    int64_t end = first;
    int64_t taken = 0;
    // A sample joins the row if its middle lies within the row's share.
    while (end < count && (end == first || (taken + new_tokens(end) / 2) * rows_left <= left))
      taken += new_tokens(end++);
    rows.push_back(pack_row(std::span(samples).subspan(first, end - first), share_prefixes));
    left -= taken;
    first = end;
  } while (first < count);
  return rows;
}

PackedSizes bucket_of(PackedSizes needed) {
  const int64_t length = rounded_up(needed.length, 8);
  // Only the last layer and the head see the labels, so a coarser step costs as little.
  const int64_t labels = rounded_up(needed.labels, 4);
  return {length, needed.labels <= length ? std::min(labels, length) : labels};
}

}  // namespace oarlock::fine_tune

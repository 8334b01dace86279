#include "fine_tune/language/next_token_loss.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "fine_tune/language/packing.h"
#include "oarlock/nn/functional.h"
#include "train/packed_loss.h"
#include "train/ranks.h"

namespace oarlock::fine_tune {
namespace {

namespace F = nn::functional;

struct Field {
  const char* name;
  const char* size;
  Ints PackedRow::* values;
};

constexpr std::array kFields = {Field{"input_ids", "length", &PackedRow::ids},
                                Field{"position_ids", "length", &PackedRow::positions},
                                Field{"key_ends", "length", &PackedRow::key_ends},
                                Field{"labelled", "labels", &PackedRow::labelled},
                                Field{"label", "labels", &PackedRow::labels}};

/// The ids and the labels, in int64.
std::pair<Tensor, Tensor> fields_of(const train::Batch& batch) {
  const auto is_matrix = [](const std::vector<Tensor>& fields) {
    return fields.size() == 1 && fields.front().defined() && fields.front().shape().size() == 2 &&
           is_integer(fields.front().dtype());
  };
  if (!is_matrix(batch.inputs) || !is_matrix(batch.labels) ||
      batch.inputs.front().shape() != batch.labels.front().shape()) {
    fail("a language model's batch is ids [samples, length], and the next ids in the same shape");
  }
  return {batch.inputs.front().converted(int64), batch.labels.front().converted(int64)};
}

class NextTokenLoss : public nn::Layer, public train::PackedLoss {
 public:
  NextTokenLoss(std::shared_ptr<folders::Decoder> decoder, nn::AnyLayer network)
      : Layer("NextTokenLoss"), decoder_(std::move(decoder)), network_(std::move(network)) {}

  Variables forward_all(const Variables& inputs) const override {
    const Variables pair = expect_inputs(inputs, 2, 2);
    return {F::cross_entropy(pair[0], pair[1])};
  }

  bool stands_for(const nn::Layer& network) const override { return network == *network_; }

  Variable build() const override {
    Variables feeds;
    for (const Field& field : kFields) feeds.push_back(data(field.name, {-1, field.size}, int64));
    const Variable states = decoder_->states(
        {.ids = feeds[0], .positions = feeds[1], .key_ends = feeds[2], .wanted = feeds[3]});
    return F::linear_cross_entropy(states, decoder_->head(), feeds[4]);
  }

  Feed pack(const train::Batch& batch, const train::Packing& packing) const override {
    const auto [ids, labels] = fields_of(batch);
    std::vector<PackedRow> rows;
    if (!batch.idle)
      rows = pack_rows(labelled_rows(ids, labels), packing.rows, packing.deterministic);
    Ints needed = {0, 0};
    for (const PackedRow& row : rows) {
      needed = {std::max(needed[0], std::ssize(row.ids)),
                std::max(needed[1], std::ssize(row.labels))};
    }
    if (packing.across_ranks) needed = train::max_over_ranks(needed);
    const PackedSizes sizes = bucket_of({needed[0], needed[1]});
    for (PackedRow& row : rows) {
      expect_within_context(row);
      row.pad(sizes.length, sizes.labels);
    }
    Feed feed;
    for (const Field& field : kFields) {
      Ints all;
      for (const PackedRow& row : rows)
        std::ranges::copy(row.*field.values, std::back_inserter(all));
      const bool is_per_token = std::string_view(field.size) == "length";
      feed[field.name] =
          Tensor({std::ssize(rows), is_per_token ? sizes.length : sizes.labels}, all);
    }
    return feed;
  }

  std::int64_t tokens(const train::Batch& batch) const override {
    if (batch.idle) return 0;
    const auto [ids, labels] = fields_of(batch);
    std::int64_t count = 0;
    // A sample's last token is only among its labels.
    for (const LabelledTokens& row : labelled_rows(ids, labels)) count += std::ssize(row.ids) + 1;
    return count;
  }

 private:
  void expect_within_context(const PackedRow& row) const {
    const std::int64_t most = decoder_->sizes().max_positions;
    if (std::ranges::any_of(row.positions, [&](std::int64_t at) { return at >= most; }))
      fail("a sample is longer than the {} tokens that the model takes", most);
  }

  std::shared_ptr<folders::Decoder> decoder_;
  // It is no sublayer, since its weights would then be saved as the loss's too.
  nn::AnyLayer network_;
};

}  // namespace

nn::AnyLayer next_token_loss(const std::shared_ptr<folders::Decoder>& decoder,
                             const nn::AnyLayer& network) {
  return NextTokenLoss(decoder, network);
}

}  // namespace oarlock::fine_tune

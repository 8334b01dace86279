#include "fine_tune/contrastive.h"

#include "base/error.h"
#include "fine_tune/inputs.h"
#include "fine_tune/losses.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"

namespace oarlock::fine_tune {
namespace {

/// Cosines are multiplied by it, as sentence-transformers does: a temperature of 0.05.
constexpr double kScale = 20;
/// Far enough below any score for its exponential to be 0, also in 16 bits.
constexpr double kExcluded = -1e4;

Variable unit_length(const Variable& x) { return x / sqrt(maximum(sum(x * x, {-1}, true), 1e-24)); }

/// Whether element i of `a` equals element j of `b`, as a matrix.
Variable equal_elements(const Variable& a, const Variable& b) {
  return equal(unsqueeze(a, {1}), unsqueeze(b, {0}));
}

/// Whether pair i has a text that pair j has too, in either place.
Variable share_a_text(const Variable& numbers) {
  const Variable first = select(numbers, 1, 0);
  const Variable second = select(numbers, 1, 1);
  return logical_or(logical_or(equal_elements(first, first), equal_elements(second, second)),
                    logical_or(equal_elements(first, second), equal_elements(second, first)));
}

/// The score of each second text for each first text, and the position of the right one.
Scored ranking(const Variable& embeddings, const Variable& numbers) {
  if (embeddings.rank() != 3 || numbers.rank() != 2) {
    fail(
        "the loss contrastive takes embeddings [N, 2, D] and the texts' numbers [N, 2], not {} and "
        "{}",
        to_string(embeddings.shape()), to_string(numbers.shape()));
  }
  const Variable unit = unit_length(embeddings);
  const Variable scores =
      kScale * matmul(select(unit, 1, 0), transpose(select(unit, 1, 1), {1, 0}));
  const Variable own = arange(scores.dim(0));
  // Another pair that shares a text with this one has a right answer too, and so is no negative.
  const Variable excluded =
      logical_and(share_a_text(numbers), logical_not(equal_elements(own, own)));
  return {where(excluded, kExcluded, scores), own};
}

class RankingAccuracy : public metric::Accuracy {
 public:
  Variables compute(const Variables& outputs, const Variables& labels) const override {
    if (outputs.empty() || labels.empty()) fail("accuracy needs an output and a label");
    const Scored ranked = ranking(outputs.front(), labels.front());
    return Accuracy::compute({ranked.scores}, {ranked.labels});
  }
};

}  // namespace

std::vector<InputSpec> as_pairs(std::vector<InputSpec> inputs) {
  if (batch_size_of(inputs)) fail("the loss contrastive needs a model whose batch size is free");
  for (InputSpec& input : inputs) {
    if (input.shape.size() != 2)
      fail("the loss contrastive is for models of text, whose inputs are [N, T]");
    input.shape.insert(input.shape.begin() + 1, 2);
  }
  return inputs;
}

Variable embed_pairs(const nn::Layer& encoder, const Variables& pairs) {
  Variables texts;
  for (const Variable& input : pairs) texts.push_back(flatten(input, 0, 1));
  const Variable embeddings = encoder.forward_all(texts).front();
  if (embeddings.rank() != 2) {
    fail("the loss contrastive needs one vector for each text: pool the output (--pool mean)");
  }
  return reshape(embeddings, {pairs.front().dim(0), 2, embeddings.dim(1)});
}

PrepareOptions contrastive_preparation() {
  const auto loss = [](const Variable& embeddings, const Variable& numbers) {
    const Scored ranked = ranking(embeddings, numbers);
    return nn::functional::cross_entropy(ranked.scores, ranked.labels);
  };
  return {.loss = nn::Lambda("ContrastiveLoss", loss), .metrics = {RankingAccuracy()}};
}

}  // namespace oarlock::fine_tune

// A decoder's step as a whole. tests/ops checks each of its ops.

#include <algorithm>

#include "oarlock/amp.h"
#include "oarlock/data_parallel.h"
#include "oarlock/nn.h"
#include "oarlock/optimizer.h"
#include "oarlock/optimizer/gradient_merge.h"
#include "support/checks.h"

namespace oarlock::checks {
namespace {

namespace F = nn::functional;

constexpr std::int64_t kLength = 7;
constexpr std::int64_t kVocabulary = 11;

class DecoderStep : public InProgram {
 protected:
  /// One layer with four query heads and two key heads, and a head that is tied to the embedding.
  Variable build(double dropout = 0) {
    const Variable x = embedding(data("ids", {-1, kLength}, int64));
    const Variable angles = constant(random_tensor({1, kLength, 2}, 1));
    const auto heads = [&](std::int64_t count) {
      return swap_axes(reshape(nn::Linear(16, 4 * count)(x), {0, 0, count, 4}), 1, 2);
    };
    const auto turned = [&](const Variable& y) { return F::rotary(y, cos(angles), sin(angles)); };
    const Variable q = turned(heads(4));
    const Variable k = turned(heads(2));
    const Variable mixed = F::causal_attention(
        q, k, heads(2), {.key_ends = data("ends", {-1, kLength}, int64), .dropout = dropout});
    states = x + flatten(swap_axes(mixed, 1, 2), 2);
    labels = data("labels", {-1, kLength}, int64);
    return F::linear_cross_entropy(states, embedding.weight(), labels);
  }

  /// Rows of two sequences each, with more labels in each later row.
  static Feed batch(std::int64_t first, std::int64_t rows) {
    Ints ids;
    Ints ends;
    Ints targets;
    for (std::int64_t row = first; row < first + rows; ++row) {
      for (std::int64_t i = 0; i < kLength; ++i) {
        ids.push_back((3 * row + i * i) % kVocabulary);
        ends.push_back(i <= row ? row + 1 : kLength);
        targets.push_back(i < row ? (row + 2 * i) % kVocabulary : -100);
      }
    }
    const Ints shape = {rows, kLength};
    return {{"ids", Tensor(shape, ids)},
            {"ends", Tensor(shape, ends)},
            {"labels", Tensor(shape, targets)}};
  }

  Tensor weight_after(const CompiledProgram& program, const std::vector<Feed>& batches) const {
    executor.run(startup);
    for (const Feed& feed : batches) executor.run(program, feed);
    return embedding.weight().value();
  }

  CompileReport report_of(const CompiledProgram& program, const Variable& loss) const {
    const Ints shape = {3, kLength};
    return executor.compile(program, {{"ids", shape}, {"ends", shape}, {"labels", shape}}, {loss});
  }

  static std::int64_t count(const CompileReport& report, const std::string& kernel) {
    return std::ranges::count(report.kernels, kernel, &KernelReport::name);
  }

  nn::Embedding embedding{kVocabulary, 16};
  Variable states;
  Variable labels;
};

TEST_F(DecoderStep, MakesTheLogitsOnceAndCopiesNoHeads) {
  const Variable loss = build();
  optimizer::SGD(0.5).minimize(loss);
  const CompileReport report = report_of(CompiledProgram(main), loss);
  EXPECT_EQ(count(report, "linear_cross_entropy"), 0);
  EXPECT_EQ(count(report, "linear_cross_entropy_grad"), 1);
  EXPECT_EQ(count(report, "rotary"), 4);
  EXPECT_EQ(count(report, "attention"), 1);
  EXPECT_EQ(count(report, "copy"), 0) << to_string(report);
}

TEST_F(DecoderStep, ReplicasDropTheSameWeightsAndDivideByAllLabels) {
  const Variable loss = build(0.3);
  optimizer::SGD(0.5).minimize(loss);
  const CompiledProgram replicas =
      CompiledProgram(main, checked_strategy())
          .with_data_parallel({.exec_strategy = {.num_threads = 1}, .places = cpu_places(3)});
  const std::vector<Feed> batches = {batch(0, 5), batch(3, 2)};
  EXPECT_TRUE(
      close(weight_after(replicas, batches), weight_after(CompiledProgram(main), batches), 1e-5));
  const CompileReport report = report_of(replicas, loss);
  EXPECT_TRUE(pass_named(report, "shard_batch_pass").declined.empty());
  EXPECT_EQ(count(report, "linear_cross_entropy"), 0);
}

TEST_F(DecoderStep, GradientMergeDividesByTheLabelsOfTheUpdate) {
  const Variable loss = build();
  const optimizer::GradientMerge merge(optimizer::SGD(0.5), 2);
  merge.minimize(loss);
  const CompiledProgram program(main, checked_strategy());
  EXPECT_TRUE(close(weight_after(program, {batch(0, 3), batch(3, 3)}),
                    weight_after(program, {batch(0, 5), batch(5, 1)}), 1e-5));
  EXPECT_EQ(count(report_of(program, loss), "linear_cross_entropy"), 0);
}

TEST_F(DecoderStep, RefusesALabelOutsideTheVocabulary) {
  optimizer::SGD(0.5).minimize(build());
  const Tensor before = weight_after(CompiledProgram(main), {});
  const Feed bad = batch(0, 2);
  bad.at("labels").span<std::int64_t>()[3] = std::int64_t{1} << 40;
  EXPECT_TRUE(refused([&] { executor.run(main, bad); }, {"at position 3", "'labels'"}));
  EXPECT_TRUE(same_bits(embedding.weight().value(), before));
}

TEST_F(DecoderStep, TheHeadStaysInFloat32UnderMixedPrecision) {
  const Variable loss = build();
  const Tensor exact = random_tensor({2, kLength, 16}, 2);
  const Variable head = F::linear_cross_entropy(constant(exact), embedding.weight(), labels);
  executor.run(startup);
  const Tensor expected = executor.run(main, batch(3, 2), {head}).front();
  amp::decorate(optimizer::SGD(0.5)).minimize(loss + head);
  executor.run(startup);
  EXPECT_TRUE(same_bits(executor.run(main, batch(3, 2), {head}).front(), expected));
}

}  // namespace
}  // namespace oarlock::checks

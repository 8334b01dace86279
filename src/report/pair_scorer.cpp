// Retrieval: each first text looks for its own among the second texts, by their cosines.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "report/scorer.h"

namespace oarlock::report {
namespace {

/// Searching all pairs takes quadratic time, so many are searched in equal parts of at most so
/// many.
constexpr std::size_t kMostCandidates = 1000;

struct Text {
  /// Of length 1.
  std::vector<float> embedding;
  std::int64_t number;
};

struct Pair {
  Text first;
  Text second;

  bool has(const Text& text) const {
    return text.number == first.number || text.number == second.number;
  }
};

float cosine(const Text& a, const Text& b) {
  return std::transform_reduce(a.embedding.begin(), a.embedding.end(), b.embedding.begin(), 0.0F);
}

class PairScorer : public Scorer {
 public:
  Variables compute(const Variables& outputs, const Variables& labels) const override {
    return {outputs.front(), labels.front()};
  }

  void update(const std::vector<Tensor>& computed) override {
    const Tensor embeddings = computed[0].converted(float32);
    const std::size_t width = embeddings.shape().back();
    const auto text = [&](std::int64_t index) {
      const auto values = embeddings.span<const float>().subspan(index * width, width);
      Text result{{values.begin(), values.end()}, static_cast<std::int64_t>(computed[1].at(index))};
      const float length = std::max(std::sqrt(cosine(result, result)), 1e-12F);
      for (float& value : result.embedding) value /= length;
      return result;
    };
    for (std::int64_t i = 0; i < computed[1].size(); i += 2)
      pairs_.push_back({text(i), text(i + 1)});
  }

  Assessment assessment() const override {
    if (pairs_.empty()) return {};
    const std::size_t parts = (pairs_.size() - 1) / kMostCandidates + 1;
    Scorecard::Score recall{"recall_at_1"};
    Scorecard::Score reciprocal_rank{"mrr"};
    for (std::size_t part = 0; part < parts; ++part) {
      const std::size_t begin = part * pairs_.size() / parts;
      const std::size_t end = (part + 1) * pairs_.size() / parts;
      for (std::size_t i = begin; i < end; ++i) {
        const auto [rank, candidates] =
            rank_of(pairs_[i], std::span(pairs_).subspan(begin, end - begin));
        recall.value += rank == 1 ? 1 : 0;
        reciprocal_rank.value += 1.0 / rank;
        recall.baseline += 1.0 / candidates;
        for (int guess = 1; guess <= candidates; ++guess)
          reciprocal_rank.baseline += 1.0 / guess / candidates;
      }
    }
    for (Scorecard::Score* score : {&recall, &reciprocal_rank}) {
      score->value /= static_cast<double>(pairs_.size());
      score->baseline /= static_cast<double>(pairs_.size());
    }
    return {.card = {.samples = std::ssize(pairs_),
                     .baseline = fmt::format("a guess among {} texts", pairs_.size() / parts),
                     .scores = {recall, reciprocal_rank}}};
  }

 private:
  /// The rank of its own second text, and among how many. Pairs that share a text with it are right
  /// too, and are left out. A tie counts against it.
  static std::pair<int, int> rank_of(const Pair& own, std::span<const Pair> all) {
    const float own_score = cosine(own.first, own.second);
    int rank = 1;
    int candidates = 1;
    for (const Pair& other : all) {
      if (own.has(other.first) || own.has(other.second)) continue;
      ++candidates;
      if (!(cosine(own.first, other.second) < own_score)) ++rank;
    }
    return {rank, candidates};
  }

  std::vector<Pair> pairs_;
};

}  // namespace

std::shared_ptr<Scorer> pair_scorer() { return std::make_shared<PairScorer>(); }

}  // namespace oarlock::report

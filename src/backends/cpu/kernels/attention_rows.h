#pragma once

#include <cstdint>

// What attention does to the scores of one query, between its matrix products.
namespace oarlock::cpu {

struct ScoreRow {
  float* scores = nullptr;
  std::int64_t count = 0;
  const float* mask = nullptr;  ///< optional
  std::int64_t mask_stride = 0;
};

/// Replaces the scores by the softmax of scores + mask, or by zeros if all of those are -infinity.
/// Writes the two floats of `statistic`.
void softmax_scores(const ScoreRow& row, float* statistic);

/// The same probabilities in one step, from that statistic.
void redo_softmax_scores(const ScoreRow& row, const float* statistic);

/// Replaces the gradient of `kept`, the probabilities after dropout, by that of the scores.
void score_gradient_row(const float* probabilities, const float* kept, std::int64_t count,
                        float* gradient);

}  // namespace oarlock::cpu

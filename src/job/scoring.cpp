#include "job/scoring.h"

#include <algorithm>

#include "base/error.h"
#include "base/ints.h"
#include "fine_tune/contrastive.h"
#include "fine_tune/inputs.h"
#include "fine_tune/state.h"
#include "job/options.h"
#include "oarlock/ops.h"

namespace oarlock::job {
namespace {

/// Training data only shows that the model has learnt at all, which is not worth another epoch.
constexpr std::int64_t kMostTrainingSamples = 2000;

/// A logit is the score of class 1 against a score of 0 for class 0.
std::pair<Variable, Variable> as_two_classes(const Variable& output, const Variable& label) {
  const Variable logit = unsqueeze(output, {-1});
  return {concat({full(logit.shape(), 0, logit.dtype()), logit}, -1),
          cast(reshape(cast(label, float32), output.shape()) > 0.5, int64)};
}

bool has_row_of_several(const fine_tune::Tuner& tuner) {
  const ProgramGuard scratch(Program(), Program{});
  const Variable output = tuner.network()->call(fine_tune::declare(tuner.inputs())).front();
  return output.rank() == 2 && output.dim(1).is_known() && output.dim(1) != 1;
}

Ints samples_to_score(const ScoredData& scored, std::int64_t batch_size) {
  if (!scored.indices.empty()) return scored.indices;
  const std::int64_t size = scored.data.dataset->size();
  // Whole batches, since a model may take no other size.
  const std::int64_t most =
      std::max<std::int64_t>(kMostTrainingSamples / batch_size, 1) * batch_size;
  if (scored.split != "training" || size <= most) return iota(size);
  Ints some = io::permutation(size, 0);
  some.resize(most);
  std::ranges::sort(some);
  return some;
}

}  // namespace

std::vector<std::string> label_names(const fine_tune::Tuner& tuner) {
  const std::optional<io::Schema>& schema = tuner.schema();
  return schema && schema->table ? schema->table->labels : std::vector<std::string>();
}

std::vector<std::string> class_names(const fine_tune::Tuner& tuner) {
  std::vector<std::string> names = tuner.class_names();
  if (names.size() == 1 && tuner.loss() == "bce") return {"not " + names.front(), names.front()};
  return names;
}

std::shared_ptr<report::Scorer> scorer_for(const fine_tune::Tuner& tuner) {
  if (tuner.loss() == "mse") return report::amount_scorer(label_names(tuner));
  if (tuner.loss() == "bce") {
    return has_row_of_several(tuner) ? report::label_set_scorer(tuner.class_names())
                                     : report::class_scorer(class_names(tuner), as_two_classes);
  }
  if (tuner.loss() == fine_tune::kContrastive) return report::pair_scorer();
  if (tuner.loss() != "cross_entropy") return nullptr;
  const fine_tune::ClassAxis axis = fine_tune::TunerState::of(tuner).network().class_axis;
  return report::class_scorer(tuner.class_names(), [axis](const auto& output, const auto& label) {
    const auto [scores, labels] = fine_tune::with_classes_last(output, label, axis);
    return std::pair(scores, labels);
  });
}

report::Assessment assessment_of(const report::Scorer& scorer, std::int64_t samples) {
  report::Assessment found = scorer.assessment();
  // The rows of an output need not be samples, and then they point to none.
  if (found.card.samples != samples) found.mistakes.clear();
  found.card.samples = samples;
  return found;
}

report::Assessment assess(const fine_tune::Tuner& tuner, const ScoredData& scored,
                          std::int64_t batch_size, bool for_report, const Observer& observer) {
  const std::shared_ptr<report::Scorer> scorer = scorer_for(tuner);
  if (!scorer) return {};
  const Ints indices = samples_to_score(scored, batch_size);
  const Model model(tuner.network(), tuner.inputs());
  model.prepare({.metrics = {scorer}, .place = tuner.preparation().place});
  report::Assessment found;
  try {
    model.evaluate(io::Subset(scored.data.dataset, indices),
                   {.batch_size = batch_size, .verbose = 0});
    found = assessment_of(*scorer, std::ssize(indices));
    found.card.split = scored.split;
    for (report::Mistake& mistake : found.mistakes) mistake.sample = indices[mistake.sample];
    if (for_report && is_first_rank()) show_mistakes(scored, found);
  } catch (const InternalError&) {
    throw;
  } catch (const Error& error) {
    tell(observer, {fmt::format("the final scoring failed: {}", error.what())});
  }
  return found;
}

}  // namespace oarlock::job

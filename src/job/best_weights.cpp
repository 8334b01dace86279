#include "job/best_weights.h"

#include <cmath>

#include "train/state_parts.h"

namespace oarlock::job {
namespace {

double accuracy_in(const Logs& logs) { return logs.contains("acc") ? logs.at("acc") : 0; }

}  // namespace

void BestWeights::start_from(const nn::Layer& network, const Logs& evaluation) {
  if (!std::isfinite(evaluation.at("loss"))) return;
  least_accuracy_ = accuracy_in(evaluation);
  take(network, evaluation, 0);
}

void BestWeights::take(const nn::Layer& network, const Logs& evaluation, std::int64_t epoch) {
  results_ = evaluation;
  epoch_ = epoch;
  if (!keeps_) return;
  for (const auto& [name, parameter] : network.named_state()) {
    // Frozen weights never change, and may be most of the model.
    if (!parameter.is_weight() || parameter.attr().trainable) weights_[name] = parameter.value();
  }
}

bool BestWeights::is_better(const Logs& evaluation) const {
  if (results_.empty()) return true;
  const double accuracy = accuracy_in(evaluation);
  if (criterion_ == Criterion::accuracy && accuracy != accuracy_in(results_)) {
    return accuracy > accuracy_in(results_);
  }
  return evaluation.at("loss") < results_.at("loss") && accuracy >= least_accuracy_;
}

void BestWeights::on_eval_end(const Logs& logs) {
  const std::int64_t epoch = run().epoch + 1;
  if (is_better(logs)) take(*model().network(), logs, epoch);
  if (patience_ > 0 && epoch - epoch_ >= patience_) model().stop_training();
}

// The checkpoint has been written by now, so it keeps the latest weights to go on from.
void BestWeights::on_train_end(const Logs& /*logs*/) {
  if (!weights_.empty()) model().network()->set_state_dict(weights_, false);
  weights_.clear();
}

StateDict BestWeights::state_dict() const {
  StateDict values = {{"epoch", train::integer_tensor(epoch_)},
                      {"least_accuracy", train::number_tensor(least_accuracy_)}};
  for (const auto& [name, value] : results_)
    values["results." + name] = train::number_tensor(value);
  train::add_under(values, "weights.", weights_);
  return values;
}

void BestWeights::set_state_dict(const StateDict& values) {
  epoch_ = train::integer_at(values, "epoch");
  least_accuracy_ = train::number_at(values, "least_accuracy");
  results_.clear();
  for (const auto& [name, value] : train::part_under(values, "results.")) {
    results_[name] = value.item();
  }
  if (keeps_) weights_ = train::part_under(values, "weights.");
}

}  // namespace oarlock::job

#include "train/evaluation.h"

#include <cmath>

#include "base/error.h"
#include "train/ranks.h"

namespace oarlock::train {

using callbacks::Event;

void expect_positive(const char* what, std::int64_t value) {
  if (value < 1) fail("{} must be positive, not {}", what, value);
}

std::optional<Logs> evaluate(Session& session, const DistributedLoader& loader, CallbackList& list,
                             bool interruptible) {
  list.notify(Event::eval_begin);
  session.ranks().broadcast_state();
  session.metrics().reset();
  LossTotal total;
  Logs logs;
  Epoch epoch = loader.epoch(0);
  for (std::int64_t step = 0; step < list.run().eval_steps; ++step) {
    if (interruptible && sum_over_ranks(session.run().interrupt_requested() ? 1 : 0) > 0)
      return std::nullopt;
    const Batch batch = to_batch(session.model(), epoch.next(), true);
    list.notify(Event::eval_batch_begin, step, logs);
    list.run().batch_size = 0;
    for (const auto& [results, samples] :
         session.ranks().run_and_gather(ProgramKind::eval, batch)) {
      total.add(session.record_results(ProgramKind::eval, results), samples);
      list.run().batch_size += samples;
    }
    list.run().tokens = tokens_over_ranks(session.model(), batch);
    logs = session.metrics().logs();
    if (!total.empty()) logs["loss"] = total.mean();
    list.notify(Event::eval_batch_end, step, logs);
  }
  if (list.run().epochs > 0 && !std::isfinite(total.mean())) {
    fail("the loss is {} in the evaluation after epoch {}. {}",
         std::isnan(total.mean()) ? "NaN" : "infinite", list.run().epoch + 1, kDivergenceAdvice);
  }
  list.notify(Event::eval_end, 0, logs);
  return logs;
}

std::vector<std::vector<Tensor>> predict(Session& session, const DistributedLoader& loader,
                                         CallbackList& list) {
  list.notify(Event::predict_begin);
  session.ranks().broadcast_state();
  std::vector<std::vector<Tensor>> outputs;
  Epoch epoch = loader.epoch(0);
  for (std::int64_t step = 0; step < epoch.steps(); ++step) {
    const Batch batch = to_batch(session.model(), epoch.next(), false);
    list.notify(Event::predict_batch_begin, step);
    for (const auto& [results, samples] :
         session.ranks().run_and_gather(ProgramKind::test, batch)) {
      outputs.resize(results.size());
      for (std::size_t i = 0; i < results.size(); ++i) outputs[i].push_back(results[i]);
    }
    list.run().batch_size = sum_over_ranks(batch.samples());
    list.notify(Event::predict_batch_end, step);
  }
  list.notify(Event::predict_end);
  return outputs;
}

}  // namespace oarlock::train

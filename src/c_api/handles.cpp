#include "c_api/handles.h"

#include <cmath>

#include "base/error.h"
#include "oarlock/threads.h"

namespace oarlock::c_api {

constexpr int kMostThreads = 1024;

oarlock_status* with_tuner(oarlock_model* model, FunctionRef<void()> work) noexcept {
  bool entered = false;
  oarlock_status* status = guarded([&] {
    entered = !given(model, "model")->busy.exchange(true);
    if (!entered) throw Refusal(OARLOCK_BUSY, "another call is using this model");
    // Whatever takes the default count, such as an initializer, keeps to the model's too.
    const DefaultThreadsGuard threads(model->threads);
    work();
  });
  if (entered) model->busy = false;
  return status;
}

oarlock_status* with_model(oarlock_model* model, FunctionRef<void()> work) noexcept {
  return with_tuner(model, [&] {
    if (!model->model) {
      const std::lock_guard lock(seeding());
      seed(model->seed);
      build(*model);
    }
    work();
  });
}

std::recursive_mutex& seeding() {
  static std::recursive_mutex mutex;
  return mutex;
}

void build(oarlock_model& model) {
  // The optimizer's state lives in a scope, and must go when the model goes.
  const ScopeGuard own_scope{Scope()};
  const Model built(model.tuner.network(), model.tuner.inputs());
  built.prepare(model.tuner.preparation(model.optimizer));
  model.cancellable = &model.model.emplace(built);
  pass_on_cancel(model);
}

void pass_on_cancel(oarlock_model& model) noexcept {
  const Model* running = model.cancellable;
  if (running != nullptr && model.cancel_waits.exchange(false)) running->save_and_stop();
}

std::int64_t batch_size_or_usual(const oarlock_model& model, std::int64_t size) {
  return count_or(size, model.tuner.batch_size(), "batch_size");
}

std::optional<double> unless_zero(double value, const char* name) {
  require(std::isfinite(value) && value >= 0, fmt::format("{} cannot be {}", name, value));
  return value > 0 ? std::optional(value) : std::nullopt;
}

double accuracy_in(const Logs& logs) { return logs.contains("acc") ? logs.at("acc") : NAN; }

job::ModelOptions model_options_of(const char* name, const oarlock_model_options& options) {
  require(options.threads >= 0 && options.threads <= kMostThreads,
          fmt::format("threads cannot be {}", options.threads));
  job::ModelOptions model{.name = name,
                          .weights = text_of(options.weights),
                          .layout = text_of(options.layout),
                          .loss = text_of(options.loss),
                          .place = CPUPlace(options.threads),
                          .output = text_of(options.output),
                          .pool = text_of(options.pool),
                          .classes = count_or(options.classes, 0, "classes"),
                          .tokenizer = text_of(options.tokenizer),
                          .update_statistics = options.update_statistics != 0,
                          .lora = count_or(options.lora, 0, "lora"),
                          .lora_alpha = unless_zero(options.lora_alpha, "lora_alpha"),
                          .lora_dropout = unless_zero(options.lora_dropout, "lora_dropout"),
                          .lora_targets = text_of(options.lora_targets),
                          .rslora = options.rslora != 0,
                          .adapter = text_of(options.adapter),
                          .quantize = text_of(options.quantize)};
  if (count_or(options.max_length, 0, "max_length") > 0) model.max_length = options.max_length;
  for (std::int64_t i = 0; i < count_or(options.trainable_count, 0, "trainable_count"); ++i) {
    model.trainable.emplace_back(given(given(options.trainable, "trainable")[i], "a name"));
  }
  return model;
}

}  // namespace oarlock::c_api

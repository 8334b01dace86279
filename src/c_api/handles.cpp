#include "c_api/handles.h"

#include "oarlock/threads.h"

namespace oarlock::c_api {

constexpr std::int64_t kUsualBatchSize = 32;

oarlock_status* with_model(oarlock_model* model, FunctionRef<void()> work) noexcept {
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

std::int64_t batch_size_or_usual(const oarlock_model& model, std::int64_t size) {
  return count_or(size, model.tuner.fixed_batch_size().value_or(kUsualBatchSize), "batch_size");
}

}  // namespace oarlock::c_api

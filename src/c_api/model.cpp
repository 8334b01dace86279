// Loads, sets up, saves and runs a model.

#include <mutex>
#include <utility>

#include "base/error.h"
#include "c_api/handles.h"
#include "oarlock/threads.h"

namespace ol = oarlock;
using namespace oarlock::c_api;

namespace {

void set_optimizer(oarlock_model& model, const oarlock_optimizer_options& options) {
  const ol::optimizer::Optimizer optimizer = model.tuner.make_optimizer({
      .name = text_of(options.name),
      .learning_rate = unless_zero(options.learning_rate, "learning_rate"),
      .weight_decay = unless_zero(options.weight_decay, "weight_decay").value_or(0),
      .clip = unless_zero(options.clip, "clip"),
      .schedule = text_of(options.schedule),
      .warmup = count_or(options.warmup, 0, "warmup"),
      .updates = count_or(options.updates, 0, "updates"),
  });
  if (model.model) model.model->prepare(model.tuner.preparation(optimizer));
  model.optimizer = optimizer;
}

std::unique_ptr<oarlock_model> load(const char* path, const oarlock_model_options& options) {
  const ol::job::ModelOptions wanted = model_options_of(path, options);
  const ol::DefaultThreadsGuard threads(options.threads);
  const std::lock_guard lock(seeding());
  ol::seed(options.seed);
  std::unique_ptr<oarlock_model> model(
      new oarlock_model{ol::job::open_model(wanted), options.seed, options.threads});
  set_optimizer(*model, {});
  if (model->tuner.is_built()) build(*model);
  return model;
}

}  // namespace

oarlock_status* oarlock_model_load(const char* path, const oarlock_model_options* options,
                                   oarlock_model** model) {
  return guarded([&] {
    oarlock_model*& result = cleared(model, "model");
    result = load(given(path, "path"), options_of(options)).release();
  });
}

void oarlock_model_free(oarlock_model* model) { delete model; }

oarlock_status* oarlock_model_describe(oarlock_model* model, const char** json) {
  return with_model(model, [&] {
    const char*& result = cleared(json, "json");
    model->description = model->tuner.describe();
    result = model->description.c_str();
  });
}

oarlock_status* oarlock_model_take_notes(oarlock_model* model, const char** notes) {
  return with_tuner(model, [&] {
    const char*& result = cleared(notes, "notes");
    model->notes.clear();
    for (const auto& list : {model->tuner.take_notes(), std::exchange(model->data_notes, {})}) {
      for (const std::string& note : list) model->notes += note + '\n';
    }
    result = model->notes.c_str();
  });
}

oarlock_status* oarlock_model_freeze(oarlock_model* model, const char* pattern) {
  return with_model(model, [&] { model->tuner.freeze(given(pattern, "pattern")); });
}

oarlock_status* oarlock_model_set_optimizer(oarlock_model* model,
                                            const oarlock_optimizer_options* options) {
  return with_tuner(model, [&] { set_optimizer(*model, options_of(options)); });
}

oarlock_status* oarlock_model_save_checkpoint(oarlock_model* model, const char* path) {
  return with_model(model, [&] { model->model->save(given(path, "path")); });
}

oarlock_status* oarlock_model_load_checkpoint(oarlock_model* model, const char* path) {
  return with_model(model, [&] {
    model->predictor.reset();
    model->model->load(given(path, "path"));
  });
}

oarlock_status* oarlock_model_export(oarlock_model* model, const char* path) {
  return with_model(model, [&] { model->tuner.export_onnx(given(path, "path")); });
}

oarlock_status* oarlock_model_save(oarlock_model* model, const char* path) {
  return with_model(model, [&] { model->tuner.save(given(path, "path")); });
}

oarlock_status* oarlock_model_predict(oarlock_model* model, const oarlock_data* data,
                                      int64_t batch_size, oarlock_outputs** outputs) {
  if (outputs != nullptr) *outputs = nullptr;
  return with_model(model, [&] {
    oarlock_outputs*& result = cleared(outputs, "outputs");
    const ol::io::Dataset& samples = *given(data, "data")->samples;
    if (!model->predictor) model->predictor = model->tuner.predictor();
    result = new oarlock_outputs{model->tuner.output_names(),
                                 ol::fine_tune::predict(*model->predictor, samples,
                                                        batch_size_or_usual(*model, batch_size))};
  });
}

int64_t oarlock_outputs_count(const oarlock_outputs* outputs) {
  return outputs == nullptr ? 0 : std::ssize(outputs->tensors);
}

oarlock_status* oarlock_outputs_get(const oarlock_outputs* outputs, int64_t index,
                                    const char** name, oarlock_tensor* tensor) {
  return guarded([&] {
    require(index >= 0 && index < oarlock_outputs_count(given(outputs, "outputs")),
            fmt::format("there is no output {}", index));
    *given(tensor, "tensor") = view_of(outputs->tensors[index]);
    if (name != nullptr) *name = outputs->names[index].c_str();
  });
}

void oarlock_outputs_free(oarlock_outputs* outputs) { delete outputs; }

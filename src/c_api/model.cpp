#include <omp.h>

#include <atomic>
#include <cmath>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/ints.h"
#include "c_api/boundary.h"
#include "oarlock/fine_tune.h"

namespace ol = oarlock;
using namespace oarlock::c_api;

// NOLINTBEGIN(readability-identifier-naming)
struct oarlock_model {
  ol::fine_tune::Tuner tuner;
  ol::Model model;
  std::uint64_t seed = 0;
  int threads = 0;
  /// Until the weights change.
  std::optional<ol::inference::Predictor> predictor;
  std::vector<std::string> data_notes;
  /// What the caller was last pointed to.
  std::string description;
  std::string notes;
  std::atomic<bool> busy = false;
};

struct oarlock_data {
  ol::io::DatasetPtr samples;
};

struct oarlock_outputs {
  std::vector<std::string> names;
  std::vector<ol::Tensor> tensors;
};
// NOLINTEND(readability-identifier-naming)

namespace {

constexpr std::int64_t kUsualBatchSize = 32;
constexpr int kMostThreads = 1024;

/// Holds whatever takes OpenMP's default, such as an initializer, to the model's threads too.
class ThreadCap {
 public:
  explicit ThreadCap(int threads) {
    if (threads > 0) omp_set_num_threads(threads);
  }
  ~ThreadCap() { omp_set_num_threads(before_); }
  ThreadCap(const ThreadCap&) = delete;
  ThreadCap& operator=(const ThreadCap&) = delete;

 private:
  int before_ = omp_get_max_threads();
};

oarlock_status* with_model(oarlock_model* model, ol::FunctionRef<void()> work) noexcept {
  bool entered = false;
  oarlock_status* status = guarded([&] {
    entered = !given(model, "model")->busy.exchange(true);
    if (!entered) throw Refusal(OARLOCK_BUSY, "another call is using this model");
    const ThreadCap cap(model->threads);
    work();
  });
  if (entered) model->busy = false;
  return status;
}

std::optional<double> unless_zero(double value, const char* name) {
  require(std::isfinite(value) && value >= 0, fmt::format("{} cannot be {}", name, value));
  return value > 0 ? std::optional(value) : std::nullopt;
}

std::int64_t count_or(std::int64_t count, std::int64_t usual, const char* name) {
  require(count >= 0, fmt::format("{} cannot be {}", name, count));
  return count > 0 ? count : usual;
}

std::int64_t batch_size_or_usual(const oarlock_model& model, std::int64_t size) {
  return count_or(size, model.tuner.fixed_batch_size().value_or(kUsualBatchSize), "batch_size");
}

void set_optimizer(const oarlock_model& model, const oarlock_optimizer_options& options) {
  model.model.prepare(model.tuner.preparation(ol::fine_tune::make_optimizer({
      .name = text_of(options.name),
      .learning_rate = unless_zero(options.learning_rate, "learning_rate"),
      .weight_decay = unless_zero(options.weight_decay, "weight_decay").value_or(0),
      .clip = unless_zero(options.clip, "clip"),
      .schedule = text_of(options.schedule),
      .warmup = count_or(options.warmup, 0, "warmup"),
      .updates = count_or(options.updates, 0, "updates"),
  })));
}

std::unique_ptr<oarlock_model> load(const char* path, const oarlock_model_options& options) {
  require(options.threads >= 0 && options.threads <= kMostThreads,
          fmt::format("threads cannot be {}", options.threads));
  ol::fine_tune::Options wanted{.output = text_of(options.output),
                                .pool = text_of(options.pool),
                                .classes = count_or(options.classes, 0, "classes"),
                                .loss = text_of(options.loss),
                                .update_statistics = options.update_statistics != 0,
                                .weights = text_of(options.weights),
                                .threads = options.threads};
  if (count_or(options.max_length, 0, "max_length") > 0) wanted.max_length = options.max_length;
  if (!text_of(options.tokenizer).empty()) {
    wanted.tokenizer = ol::io::Tokenizer::from_file(options.tokenizer);
  }
  const ThreadCap cap(options.threads);
  // The optimizer's state lives in a scope, and must go when the model goes.
  const ol::ScopeGuard own_scope{ol::Scope()};
  // The random streams are the process's.
  static std::mutex seeding;
  const std::lock_guard lock(seeding);
  ol::seed(options.seed);
  const ol::fine_tune::Tuner tuner(path, wanted);
  std::unique_ptr<oarlock_model> model(new oarlock_model{
      tuner, ol::Model(tuner.network(), tuner.inputs()), options.seed, options.threads});
  set_optimizer(*model, {});
  return model;
}

ol::io::DataOptions reading_of(const oarlock_data_options& options) {
  using namespace ol::io;
  DataOptions reading{.labels = options.unlabelled != 0 ? Labels::none : Labels::classes,
                      .label = text_of(options.label),
                      .split = options.test_split != 0 ? Split::test : Split::train};
  for (std::int64_t i = 0; i < count_or(options.column_count, 0, "column_count"); ++i) {
    reading.inputs.emplace_back(given(given(options.columns, "columns")[i], "a column"));
  }
  const std::int64_t count = count_or(options.scaling_count, 0, "scaling_count");
  require((count > 0) == (options.mean != nullptr || options.std != nullptr),
          "mean and std go with a scaling_count");
  if (count == 0) return reading;
  Normalization& scaling = reading.scaling.emplace();
  if (options.mean != nullptr) scaling.mean.assign(options.mean, options.mean + count);
  if (options.std != nullptr) scaling.std.assign(options.std, options.std + count);
  return reading;
}

const ol::io::DatasetPtr& labelled(const oarlock_model& model, const oarlock_data* data) {
  const ol::io::DatasetPtr& samples = given(data, "data")->samples;
  if (samples->size() == 0) ol::fail("the data has no samples");
  const std::size_t inputs = model.tuner.inputs().size();
  if (const std::size_t fields = samples->sample(0).size(); fields != inputs + 1) {
    ol::fail("the model needs {} input(s) and the labels, but the data has {} tensor(s)", inputs,
             fields);
  }
  return samples;
}

double accuracy_in(const ol::Logs& logs) {
  return logs.contains("accuracy") ? logs.at("accuracy") : NAN;
}

class Progress : public ol::callbacks::Callback {
 public:
  explicit Progress(const oarlock_fit_options& options) : options_(options) {}

  void on_train_batch_end(std::int64_t, const ol::Logs&) override {
    latest_ = run().update.value_or(latest_);
    report(NAN, NAN);
  }
  void on_eval_end(const ol::Logs& logs) override { report(logs.at("loss"), accuracy_in(logs)); }

 private:
  void report(double eval_loss, double eval_accuracy) const {
    const oarlock_progress progress{
        sizeof progress, run().epoch + 1,       run().updates, run().epochs * run().steps,
        latest_.loss,    latest_.learning_rate, eval_loss,     eval_accuracy};
    if (options_.progress(&progress, options_.context) != 0) model().save_and_stop();
  }

  oarlock_fit_options options_;
  ol::callbacks::Run::Update latest_{NAN, NAN};
};

void fit(oarlock_model& model, const oarlock_data* data, const oarlock_fit_options& options) {
  ol::FitOptions fitting{
      .batch_size = batch_size_or_usual(model, options.batch_size),
      .epochs = count_or(options.epochs, 1, "epochs"),
      .verbose = 0,
      .checkpoint_dir = text_of(options.checkpoint_dir),
      .checkpoint_every = count_or(options.checkpoint_every, 0, "checkpoint_every"),
      .resume = options.resume != 0};
  if (!fitting.checkpoint_dir.empty()) fitting.metadata = model.tuner.checkpoint_metadata();
  if (options.progress != nullptr) fitting.callbacks.emplace_back(Progress(options));
  const ol::io::DataLoader batches(
      labelled(model, data),
      {.batch_size = fitting.batch_size, .shuffle = options.no_shuffle == 0, .seed = model.seed});
  const ol::DataSource held_out = options.eval_data == nullptr
                                      ? ol::DataSource()
                                      : ol::DataSource(labelled(model, options.eval_data));
  model.predictor.reset();
  const ol::FitResult result = model.model.fit(batches, held_out, fitting);
  if (result.interrupted) {
    throw Refusal(OARLOCK_CANCELLED, fmt::format("cancelled after {} updates", result.updates));
  }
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
  return with_model(model, [&] {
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
  return with_model(model, [&] { set_optimizer(*model, options_of(options)); });
}

oarlock_status* oarlock_data_from_tensors(const oarlock_tensor* tensors, int64_t count,
                                          oarlock_data** data) {
  return guarded([&] {
    oarlock_data*& result = cleared(data, "data");
    require(count > 0, "data needs at least one tensor");
    ol::io::Fields fields;
    for (int64_t i = 0; i < count; ++i) fields.push_back(copy_of(given(tensors, "tensors")[i]));
    result = new oarlock_data{std::make_shared<ol::io::TensorDataset>(fields)};
  });
}

oarlock_status* oarlock_data_from_texts(oarlock_model* model, const char* const* texts,
                                        int64_t count, const oarlock_tensor* labels,
                                        oarlock_data** data) {
  if (data != nullptr) *data = nullptr;
  return with_model(model, [&] {
    require(count > 0, "data needs at least one text");
    std::vector<std::string> column;
    for (int64_t i = 0; i < count; ++i)
      column.emplace_back(given(given(texts, "texts")[i], "a text"));
    oarlock_data*& result = cleared(data, "data");
    result = new oarlock_data{
        model->tuner.texts({column}, labels == nullptr ? ol::Tensor() : copy_of(*labels))};
  });
}

oarlock_status* oarlock_data_open(oarlock_model* model, const char* path,
                                  const oarlock_data_options* options, oarlock_data** data) {
  if (data != nullptr) *data = nullptr;
  return with_model(model, [&] {
    oarlock_data*& result = cleared(data, "data");
    const ol::io::Data opened =
        model->tuner.open_data(given(path, "path"), reading_of(options_of(options)));
    model->data_notes.insert(model->data_notes.end(), opened.notes.begin(), opened.notes.end());
    result = new oarlock_data{opened.dataset};
  });
}

int64_t oarlock_data_size(const oarlock_data* data) {
  return data == nullptr ? 0 : data->samples->size();
}

void oarlock_data_free(oarlock_data* data) { delete data; }

oarlock_status* oarlock_model_step(oarlock_model* model, const oarlock_data* batch, double* loss) {
  return with_model(model, [&] {
    const ol::io::Dataset& samples = *labelled(*model, batch);
    const ol::io::Fields fields = samples.batch(ol::iota(samples.size()));
    model->predictor.reset();
    const double before =
        model->model.train_batch({fields.begin(), fields.end() - 1}, {fields.back()})
            .losses.front();
    if (loss != nullptr) *loss = before;
    if (!std::isfinite(before)) ol::fail("the loss is not finite; check the data and the rate");
  });
}

oarlock_status* oarlock_model_fit(oarlock_model* model, const oarlock_data* data,
                                  const oarlock_fit_options* options) {
  return with_model(model, [&] { fit(*model, data, options_of(options)); });
}

void oarlock_model_cancel(oarlock_model* model) {
  if (model != nullptr) model->model.save_and_stop();
}

oarlock_status* oarlock_model_evaluate(oarlock_model* model, const oarlock_data* data,
                                       int64_t batch_size, double* loss, double* accuracy) {
  return with_model(model, [&] {
    const ol::Logs logs = model->model.evaluate(
        labelled(*model, data),
        {.batch_size = batch_size_or_usual(*model, batch_size), .verbose = 0});
    if (loss != nullptr) *loss = logs.at("loss");
    if (accuracy != nullptr) *accuracy = accuracy_in(logs);
  });
}

oarlock_status* oarlock_model_save_checkpoint(oarlock_model* model, const char* path) {
  return with_model(model, [&] {
    model->model.save(given(path, "path"), {.metadata = model->tuner.checkpoint_metadata()});
  });
}

oarlock_status* oarlock_model_load_checkpoint(oarlock_model* model, const char* path) {
  return with_model(model, [&] {
    model->predictor.reset();
    model->model.load(given(path, "path"));
  });
}

oarlock_status* oarlock_model_export(oarlock_model* model, const char* path) {
  return with_model(model, [&] { model->tuner.export_onnx(given(path, "path")); });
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

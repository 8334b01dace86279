// Trains and evaluates a model.

#include <cmath>

#include "base/error.h"
#include "base/ints.h"
#include "c_api/handles.h"
#include "data/probabilities.h"
#include "oarlock/html_report.h"

namespace ol = oarlock;
using namespace oarlock::c_api;

namespace {

const ol::io::DatasetPtr& labelled(const oarlock_model& model, const oarlock_data* data) {
  const ol::io::DatasetPtr& samples = given(data, "data")->samples;
  if (samples->size() == 0) ol::fail("the data has no samples");
  const std::size_t inputs = model.tuner.inputs().size();
  if (const std::size_t fields = samples->sample(0).size(); fields != inputs + 1) {
    ol::fail("the model needs {} input(s) and the labels, but the data has {} tensor(s)", inputs,
             fields);
  }
  if (data->last_tensor.defined()) {
    ol::io::expect_probabilities(data->last_tensor, ol::fine_tune::labels_for(model.tuner.loss()));
  } else if (data->loss != model.tuner.loss()) {
    ol::fail("the data was made for a model with the loss {}, but this one has {}", data->loss,
             model.tuner.loss());
  }
  return samples;
}

class Progress : public ol::callbacks::Callback {
 public:
  Progress(OnProgress progress, void* context, std::int64_t accumulate)
      : progress_(progress), context_(context), accumulate_(accumulate) {}

  void on_train_batch_end(std::int64_t, const ol::Logs&) override {
    const std::optional<ol::callbacks::Run::Update>& update = run().update;
    if (!update) return;
    latest_ = *update;
    report(NAN, NAN);
  }
  void on_eval_end(const ol::Logs& logs) override { report(logs.at("loss"), accuracy_in(logs)); }

 private:
  void report(double eval_loss, double eval_accuracy) const {
    const std::int64_t updates = run().epochs * ol::ceil_div(run().steps, accumulate_);
    const oarlock_progress progress{sizeof progress, run().epoch + 1, run().updates,
                                    updates,         latest_.loss,    latest_.learning_rate,
                                    eval_loss,       eval_accuracy};
    if (progress_(&progress, context_) != 0) model().save_and_stop();
  }

  OnProgress progress_;
  void* context_;
  std::int64_t accumulate_;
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
  if (options.progress != nullptr)
    fitting.callbacks.push_back(progress_callback(options.progress, options.context, 1));
  if (!text_of(options.report).empty())
    fitting.callbacks.emplace_back(ol::callbacks::HtmlReport(options.report, "Training report"));
  const ol::io::DataLoader batches(
      labelled(model, data),
      {.batch_size = fitting.batch_size, .shuffle = options.no_shuffle == 0, .seed = model.seed});
  const ol::DataSource held_out = options.eval_data == nullptr
                                      ? ol::DataSource()
                                      : ol::DataSource(labelled(model, options.eval_data));
  model.predictor.reset();
  const ol::FitResult result = model.model->fit(batches, held_out, fitting);
  if (result.interrupted) {
    throw Refusal(OARLOCK_CANCELLED, fmt::format("cancelled after {} updates", result.updates));
  }
}

}  // namespace

ol::Shared<ol::callbacks::Callback> ol::c_api::progress_callback(OnProgress progress, void* context,
                                                                 std::int64_t accumulate) {
  return Progress(progress, context, accumulate);
}

oarlock_status* oarlock_model_step(oarlock_model* model, const oarlock_data* batch, double* loss) {
  return with_model(model, [&] {
    const ol::io::Dataset& samples = *labelled(*model, batch);
    const ol::io::Fields fields = samples.batch(ol::iota(samples.size()));
    model->predictor.reset();
    const double before =
        model->model->train_batch({fields.begin(), fields.end() - 1}, {fields.back()})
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
  if (model == nullptr) return;
  model->cancel_waits = true;
  pass_on_cancel(*model);
}

oarlock_status* oarlock_model_evaluate(oarlock_model* model, const oarlock_data* data,
                                       int64_t batch_size, double* loss, double* accuracy) {
  return with_model(model, [&] {
    const ol::Logs logs = model->model->evaluate(
        labelled(*model, data),
        {.batch_size = batch_size_or_usual(*model, batch_size), .verbose = 0});
    if (loss != nullptr) *loss = logs.at("loss");
    if (accuracy != nullptr) *accuracy = accuracy_in(logs);
  });
}

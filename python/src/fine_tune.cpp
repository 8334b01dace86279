#include "oarlock/fine_tune.h"

#include "job.h"
#include "job/options.h"
#include "module.h"
#include "readers.h"
#include "without_gil.h"

namespace oarlock::python {

using fine_tune::Tuner;

static Tuner from_python(nb::handle object, As<Tuner>) { return unwrap<Tuner>(object, "a Tuner"); }

namespace {

Tuner new_tuner(const std::string& model, nb::handle given) {
  fine_tune::Options options;
  std::string weights;
  std::optional<std::string> layout;
  const Fields read(given);
  read("output", options.output)("pool", options.pool)("classes", options.classes);
  read("loss", options.loss)("tokenizer", options.tokenizer)("max_length", options.max_length);
  read("update_statistics", options.update_statistics)("keep_head", options.keep_head);
  read("trainable", options.trainable)("weights", weights)("layout", layout);
  options.weights = weights;
  options.resumes = from<std::string>(given["resumes"]);
  options.place = unwrap<Executor>(given["executor"], "an Executor").place();
  if (layout) options.layout = parse_weight_layout(*layout);
  const job::ModelOptions method = model_options(given["method"]);
  options.lora = job::lora_of(method);
  options.adapter = method.adapter;
  options.quantize = nn::parse_quantization(method.quantize);
  return Tuner(model, options);
}

/// The network, the loss and the metrics.
nb::object parts_of(const Tuner& tuner) {
  const PrepareOptions prepared = tuner.preparation();
  nb::list metrics;
  for (const Shared<metric::Metric>& metric : prepared.metrics) {
    const auto owner = std::make_shared<Shared<metric::Metric>>(metric);
    metrics.append(to_handle(std::shared_ptr<metric::Metric>(owner, &*metric)));
  }
  return nb::make_tuple(to_handle(tuner.network()), to_handle(prepared.loss.layers.front()),
                        metrics);
}

std::vector<Tensor> predict(const Tuner& tuner, nb::handle data, std::int64_t batch_size) {
  const auto samples = unwrap<io::DatasetPtr>(data, "one of Oarlock's own data sets");
  const inference::Predictor predictor = tuner.predictor();
  return without_gil([&] { return fine_tune::predict(predictor, *samples, batch_size); });
}

}  // namespace

void bind_fine_tune(const Module& m) {
  m.def("new_tuner", new_tuner);
  m.def("tuner_parts", parts_of);
  m.def("tuner_inputs", [](const Tuner& tuner) { return to_python(tuner.inputs()); });
  m.def("tuner_output_names", &Tuner::output_names);
  m.def("tuner_batch_size", [](const Tuner& tuner) { return tuner.batch_size(); });
  m.def("tuner_take_notes", &Tuner::take_notes);
  m.def("tuner_describe", &Tuner::describe);
  m.def("tuner_doubts", &Tuner::doubts);
  m.def("tuner_freeze", &Tuner::freeze);
  m.def("tuner_checkpoint_metadata", &Tuner::checkpoint_metadata);
  m.def("tuner_open_data", [](const Tuner& tuner, const std::string& path, nb::handle options) {
    return fields_of(tuner.open_data(path, data_options(options)));
  });
  m.def("tuner_texts", [](const Tuner& tuner, const std::vector<std::vector<std::string>>& columns,
                          const std::optional<Tensor>& labels) {
    return tuner.texts(columns, labels.value_or(Tensor()));
  });
  m.def("tuner_predict", predict);
  m.def("tuner_save", [](const Tuner& tuner, const std::string& path) { tuner.save(path); });
  m.def("tuner_export",
        [](const Tuner& tuner, const std::string& path) { tuner.export_onnx(path); });
}

}  // namespace oarlock::python

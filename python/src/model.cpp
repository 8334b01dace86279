#include "formats/described_network.h"
#include "layers.h"
#include "nn/call_observer.h"
#include "optimizers.h"
#include "runtime.h"
#include "train/packed_loss.h"
#include "training.h"
#include "without_gil.h"

namespace oarlock::python {

using Tensors = std::vector<Tensor>;

static Model from_python(nb::handle object, As<Model>) { return unwrap<Model>(object, "a Model"); }

static DataSource from_python(nb::handle object, As<DataSource>) {
  if (object.is_none()) return {};
  return unwrap<io::DataLoader>(object, "a DataLoader");
}

namespace {

template <class Options>
Options run_options(const Fields& read) {
  Options options;
  read("verbose", options.verbose)("callbacks", options.callbacks);
  read("batch_size", options.batch_size)("num_workers", options.num_workers);
  options.callbacks.push_back(signal_watcher());
  return options;
}

void prepare(const Model& model, nb::handle optimizer, const std::vector<nb::handle>& losses,
             nb::handle amp, nb::handle executor, nb::handle given) {
  PrepareOptions options{.place = unwrap<Executor>(executor, "an Executor").place()};
  if (!optimizer.is_none()) options.optimizer = from<optimizer::Optimizer>(optimizer);
  if (!amp.is_none()) options.amp_configs = unwrap<amp::Config>(amp, "a config");
  for (const nb::handle loss : losses) {
    // A wrapper would hide the faster way that a language model's loss offers.
    const auto native = from<nn::AnyLayer>(loss);
    const bool packs = dynamic_cast<const train::PackedLoss*>(&*native) != nullptr;
    options.loss.layers.push_back(packs ? native : python_layer(loss));
  }
  const Fields read(given);
  read("metrics", options.metrics)("build_strategy", options.build_strategy);
  read("replicas", options.replicas);
  model.prepare(options);
}

nb::object fit(const Model& model, const DataSource& train_data, const DataSource& eval_data,
               nb::handle given) {
  const Fields read(given);
  auto options = run_options<FitOptions>(read);
  read("epochs", options.epochs)("eval_freq", options.eval_freq)("log_freq", options.log_freq);
  read("save_dir", options.save_dir)("save_freq", options.save_freq)("num_iters",
                                                                     options.num_iters);
  read("accumulate_grad_batches", options.accumulate_grad_batches)("resume", options.resume);
  read("checkpoint_dir", options.checkpoint_dir)("checkpoint_every", options.checkpoint_every);
  read("shuffle", options.shuffle)("drop_last", options.drop_last);
  read("eval_split", options.eval_split)("allow_new_data", options.allow_new_data);
  const FitResult result = without_gil([&] { return model.fit(train_data, eval_data, options); });
  return to_tuple(result.updates, result.interrupted, to_python(result.train),
                  to_python(result.eval));
}

Logs evaluate(const Model& model, const DataSource& data, nb::handle given) {
  const Fields read(given);
  auto options = run_options<EvaluateOptions>(read);
  read("log_freq", options.log_freq)("num_iters", options.num_iters);
  return without_gil([&] { return model.evaluate(data, options); });
}

std::vector<Tensors> predict(const Model& model, const DataSource& data, nb::handle given) {
  const Fields read(given);
  auto options = run_options<PredictOptions>(read);
  read("stack_outputs", options.stack_outputs);
  return without_gil([&] { return model.predict(data, options); });
}

std::vector<std::string> load(const Model& model, const std::string& path, nb::handle given) {
  ModelLoadOptions options;
  std::optional<std::string> layout;
  const Fields read(given);
  read("skip_mismatch", options.skip_mismatch)("reset_optimizer", options.reset_optimizer);
  read("layout", layout)("rename", options.rename);
  if (layout) options.layout = parse_weight_layout(*layout);
  return without_gil([&] { return model.load(path, options); });
}

nb::object summary(const Model& model, const std::vector<InputSpec>& inputs) {
  const Summary result = model.summary(inputs);
  return to_tuple(to_string(result), result.total_params, result.trainable_params, result.flops,
                  result.predict.arena_bytes,
                  result.train ? to_python(result.train->arena_bytes) : nb::none());
}

}  // namespace

void bind_model(const Module& m) {
  m.def("new_model", [](nb::handle network, const std::vector<InputSpec>& inputs,
                        const std::vector<InputSpec>& labels) {
    const auto native = from<nn::AnyLayer>(network);
    return Model(formats::as_described(native) != nullptr ? native : python_layer(network), inputs,
                 labels);
  });
  m.def("model_prepare", prepare);
  m.def("model_fit", fit);
  m.def("model_evaluate", evaluate);
  m.def("model_predict", predict);
  m.def("model_train_batch",
        [](const Model& model, const Tensors& inputs, const Tensors& labels, bool update) {
          const BatchResult result =
              without_gil([&] { return model.train_batch(inputs, labels, update); });
          return to_tuple(result.losses, to_python(result.metrics));
        });
  m.def("model_eval_batch", [](const Model& model, const Tensors& inputs, const Tensors& labels) {
    const BatchResult result = without_gil([&] { return model.eval_batch(inputs, labels); });
    return to_tuple(result.losses, to_python(result.metrics));
  });
  m.def("model_predict_batch", [](const Model& model, const Tensors& inputs) {
    return without_gil([&] { return model.predict_batch(inputs); });
  });
  m.def("model_stop", [](const Model& model, bool save) {
    save ? model.save_and_stop() : model.stop_training();
  });
  m.def("model_save", [](const Model& model, const std::string& path, bool training) {
    without_gil([&] { model.save(path, {.training = training}); });
  });
  m.def("model_load", load);
  m.def("model_summary", summary);
  m.def("model_train_report", [](const Model& model) { return fields_of(model.train_report()); });
  m.def("layer_called", [](nb::handle layer, const Variables& outputs) {
    if (const auto* called = held<nn::AnyLayer>(layer)) nn::CallObserver::tell(**called, outputs);
  });
}

}  // namespace oarlock::python

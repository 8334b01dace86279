#include "job.h"

#include "module.h"
#include "runtime.h"
#include "training.h"
#include "without_gil.h"

namespace oarlock::python {
namespace {

/// A file's name need not be UTF-8, and a note may hold one.
nb::object decoded(const std::string& text) {
  return nb::steal(PyUnicode_DecodeFSDefault(text.c_str()));
}

job::TrainOptions train_options_in(nb::handle dict) {
  job::TrainOptions options;
  fine_tune::OptimizerOptions& optimizer = options.optimizer;
  nb::handle amp;
  const Fields read(dict);
  read("epochs", options.epochs)("eval_data", options.eval_data)("eval_split", options.eval_split);
  read("optimizer", optimizer.name)("learning_rate", optimizer.learning_rate);
  read("weight_decay", optimizer.weight_decay)("clip", optimizer.clip);
  read("schedule", optimizer.schedule)("warmup", optimizer.warmup);
  read("amp", amp)("build_strategy", options.build_strategy)("accumulate", options.accumulate);
  read("replicas", options.replicas)("shuffle", options.shuffle)("seed", options.seed);
  read("freeze", options.freeze)("checkpoint_dir", options.checkpoint_dir);
  read("checkpoint_every", options.checkpoint_every)("resume", options.resume);
  read("allow_new_data", options.allow_new_data);
  read("stratify", options.stratify)("patience", options.patience)("augment", options.augment);
  read("keep_best", options.keep_best)("head_epochs", options.head_epochs);
  read("log", options.log)("report", options.report)("out", options.out);
  if (amp.is_valid()) options.amp = unwrap<amp::Config>(amp, "a config");
  return options;
}

/// The dict keeps the functions alive for as long as the job runs.
job::Observer observer_in(nb::handle dict) {
  job::Observer observer;
  const Fields read(dict);
  read("callbacks", observer.callbacks);
  observer.callbacks.push_back(signal_watcher());
  observer.on_note = note_taker(dict);
  observer.on_start = [dict](const Model& model) {
    const nb::gil_scoped_acquire gil;
    dict["on_start"](to_handle(model), to_handle(model.network()));
  };
  return observer;
}

struct Call {
  explicit Call(nb::handle dict)
      : model(model_options(dict)), data(job_data_options(dict)), observer(observer_in(dict)) {}
  job::ModelOptions model;
  job::DataOptions data;
  job::Observer observer;
};

nb::object fields_of(const Scorecard& card) { return to_tuple(to_json(card), to_string(card)); }

nb::object train(nb::handle dict) {
  const Call call(dict);
  const job::TrainOptions options = train_options_in(dict);
  const job::TrainResult result =
      without_gil([&] { return job::train(call.model, call.data, options, call.observer); });
  return to_tuple(
      result.updates, result.interrupted, to_python(result.train), to_python(result.eval),
      decoded(result.saved), decoded(result.interruption), to_python(result.recipe),
      result.best_epoch ? to_python(*result.best_epoch) : nb::none(), fields_of(result.scorecard));
}

nb::object evaluate(nb::handle dict) {
  const Call call(dict);
  const job::Evaluation result =
      without_gil([&] { return job::evaluate(call.model, call.data, call.observer); });
  return to_tuple(result.samples, to_python(result.results), fields_of(result.scorecard),
                  result.tokens);
}

nb::object predict(nb::handle dict, const std::string& out) {
  const Call call(dict);
  const job::Predictions result =
      without_gil([&] { return job::predict(call.model, call.data, out, call.observer); });
  nb::list files;
  for (const std::string& file : result.files) files.append(decoded(file));
  nb::dict ids;
  for (const auto& [name, cells] : result.ids) ids[decoded(name)] = to_python(cells);
  nb::dict problems;
  for (const auto& [sample, problem] : result.problems)
    problems[to_python(sample)] = decoded(problem);
  return to_tuple(to_python(result.outputs), nb::object(files), to_python(result.classes),
                  result.probabilities.defined() ? to_python(result.probabilities) : nb::none(),
                  to_python(result.class_names), nb::object(ids), nb::object(problems));
}

void export_model(nb::handle dict, const std::string& out, const std::string& dtype) {
  const job::ModelOptions model = model_options(dict);
  const job::Observer observer{.on_note = note_taker(dict)};
  without_gil([&] { job::export_model(model, out, dtype, observer); });
}

}  // namespace

job::ModelOptions model_options(nb::handle dict) {
  job::ModelOptions model{.place = unwrap<Executor>(dict["executor"], "an Executor").place()};
  const Fields read(dict);
  read("model", model.name)("weights", model.weights)("layout", model.layout);
  read("loss", model.loss)("batch_size", model.batch_size);
  read("output", model.output)("pool", model.pool)("classes", model.classes);
  read("tokenizer", model.tokenizer)("max_length", model.max_length);
  read("update_statistics", model.update_statistics)("trainable", model.trainable);
  read("lora", model.lora)("lora_alpha", model.lora_alpha)("lora_dropout", model.lora_dropout);
  read("lora_targets", model.lora_targets)("rslora", model.rslora);
  read("adapter", model.adapter)("quantize", model.quantize);
  return model;
}

job::DataOptions job_data_options(nb::handle dict) {
  job::DataOptions data;
  const Fields read(dict);
  read("data", data.path)("label", data.label)("columns", data.columns);
  read("encoding", data.encoding);
  read("mean", data.mean)("std", data.std)("standardize", data.standardize);
  return data;
}

std::function<void(const std::string&)> note_taker(nb::handle dict) {
  return [dict](const std::string& note) {
    const nb::gil_scoped_acquire gil;
    dict["on_note"](decoded(note));
  };
}

void bind_job(const Module& m) {
  m.def("job_train", train);
  m.def("job_evaluate", evaluate);
  m.def("job_predict", predict);
  m.def("job_export", export_model);
}

}  // namespace oarlock::python

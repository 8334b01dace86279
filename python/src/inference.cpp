#include "oarlock/inference.h"

#include "formats/described_network.h"
#include "inference/compiler.h"
#include "layers.h"
#include "module.h"
#include "oarlock/onnx/export.h"
#include "oarlock/onnx/load.h"
#include "onnx/export/eval_graph.h"
#include "runtime.h"
#include "without_gil.h"

namespace oarlock::python {

using inference::Config;
using inference::Predictor;
using TensorHandle = inference::Handle;

static Config from_python(nb::handle object, As<Config>) {
  Config config;
  std::string model;
  nb::handle bytes;
  const Fields read(object);
  read("model", model)("model_bytes", bytes)("threads", config.threads);
  read("optimize", config.optimize)("passes", config.passes)("precision", config.precision);
  config.model = model;
  const auto content = nb::cast<nb::bytes>(bytes);
  config.model_bytes.assign(content.c_str(), content.size());
  return config;
}

static Predictor from_python(nb::handle object, As<Predictor>) {
  return unwrap<Predictor>(object, "a Predictor");
}

static TensorHandle from_python(nb::handle object, As<TensorHandle>) {
  return unwrap<TensorHandle>(object, "a predictor's input or output");
}

namespace {

/// A loaded network as itself, so that it can say what it takes and gives.
nn::AnyLayer network_of(nb::handle layer) {
  const auto native = from<nn::AnyLayer>(layer);
  const bool loaded = dynamic_cast<const onnx::Network*>(&*native) != nullptr ||
                      formats::as_described(native) != nullptr;
  return loaded ? native : python_layer(layer);
}

template <class Result>
Result with_arrays(const Predictor& predictor, const std::vector<nb::handle>& arrays,
                   Result (Predictor::*method)(const std::vector<Tensor>&) const) {
  std::vector<std::shared_ptr<void>> keep;
  std::vector<Tensor> inputs;
  inputs.reserve(arrays.size());
  for (const nb::handle array : arrays) inputs.push_back(view_array(array, keep));
  const WithoutGil unlocked;
  return (predictor.*method)(inputs);
}

void bind_export(const Module& m) {
  m.def("onnx_export", [](nb::handle layer, const std::string& path,
                          const std::vector<InputSpec>& specs,
                          const std::vector<std::string>& output_names, const Metadata& metadata) {
    onnx::export_network(network_of(layer), onnx::file_of(path), specs, {output_names, metadata});
  });
  m.def("save_inference_model", save_inference_model);
  m.def("load_inference_model", [](const std::string& path_prefix) {
    const InferenceModel model = load_inference_model(path_prefix);
    return to_tuple(model.program, model.feed_names, model.fetches);
  });
}

void bind_handles(const Module& m) {
  m.def("input_handle", &Predictor::get_input_handle);
  m.def("output_handle", &Predictor::get_output_handle);
  m.def("handle_name", &TensorHandle::name);
  m.def("handle_type", &TensorHandle::type);
  m.def("handle_shape", &TensorHandle::shape);
  m.def("handle_reshape", &TensorHandle::reshape);
  m.def("handle_copy_out", &TensorHandle::copy_to_cpu);
  m.def("handle_copy_in", [](const TensorHandle& handle, nb::handle array) {
    std::vector<std::shared_ptr<void>> keep;
    handle.copy_from_cpu(view_array(array, keep));
  });
}

}  // namespace

void bind_inference(const Module& m) {
  bind_export(m);
  bind_handles(m);
  m.def("inference_passes", inference::pass_names);
  m.def("check_config", inference::check);
  m.def("with_inference_optimize", [](nb::handle program, const Config& config) {
    unwrap<CompiledProgram>(program, "a CompiledProgram").with_inference_optimize(config);
  });
  m.def("new_predictor",
        [](const Config& config, nb::handle layer, const std::vector<InputSpec>& specs) {
          if (!layer.is_none()) return create_predictor(config, network_of(layer), specs);
          const WithoutGil unlocked;
          return create_predictor(config);
        });
  m.def("predictor_inputs", &Predictor::get_input_names);
  m.def("predictor_outputs", &Predictor::get_output_names);
  m.def("predictor_metadata", &Predictor::metadata);
  m.def("predictor_clone", &Predictor::clone);
  m.def("predictor_run", [](const Predictor& predictor) {
    const WithoutGil unlocked;
    predictor.run();
  });
  m.def("predictor_run_on", [](const Predictor& predictor, const std::vector<nb::handle>& arrays) {
    return with_arrays<std::vector<Tensor>>(predictor, arrays, &Predictor::run);
  });
  m.def("predictor_profile", [](const Predictor& predictor, const std::vector<nb::handle>& arrays) {
    std::vector<double> seconds;
    for (const KernelTime& time : with_arrays(predictor, arrays, &Predictor::profile))
      seconds.push_back(time.duration);
    return seconds;
  });
  m.def("predictor_report", [](const Predictor& predictor) {
    // It waits for a run that another thread is in.
    return fields_of(without_gil([&] { return predictor.report(); }));
  });
}

}  // namespace oarlock::python

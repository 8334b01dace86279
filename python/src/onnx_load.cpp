#include "module.h"
#include "oarlock/onnx/load.h"

namespace oarlock::onnx {

static LoadOptions from_python(python::nb::handle object, python::As<LoadOptions>) {
  LoadOptions options;
  const python::Fields read(object);
  read("outputs", options.outputs)("update_statistics", options.update_statistics);
  read("free_batch", options.free_batch)("fixed_inputs", options.fixed_inputs);
  read("trainable", options.trainable);
  return options;
}

}  // namespace oarlock::onnx

namespace oarlock::python {
namespace {

using nn::AnyLayer;
using onnx::Network;

Network network_of(nb::handle object) {
  const auto* network = dynamic_cast<const Network*>(&*unwrap<AnyLayer>(object, "a Network"));
  if (network == nullptr) throw WrongType("a Network", object);
  return *network;
}

AnyLayer load_network(nb::handle source, const onnx::LoadOptions& options) {
  if (!nb::isinstance<nb::bytes>(source)) return onnx::load(from<std::string>(source), options);
  const auto bytes = nb::borrow<nb::bytes>(source);
  return onnx::load_bytes({bytes.c_str(), bytes.size()}, options);
}

template <auto kGetter>
nb::object property(nb::handle network) {
  return to_python(std::invoke(kGetter, network_of(network)));
}

}  // namespace

void bind_onnx_load(const Module& m) {
  m.def("onnx_load", load_network);
  m.def("onnx_inputs", property<&Network::inputs>);
  m.def("onnx_shape_inputs", property<&Network::shape_inputs>);
  m.def("onnx_output_names", property<&Network::output_names>);
  m.def("onnx_value_names", property<&Network::value_names>);
  m.def("onnx_constant_names", property<&Network::constant_names>);
  m.def("onnx_verdicts", [](nb::handle network) {
    nb::list all;
    const Network loaded = network_of(network);
    for (const onnx::Verdict& one : loaded.verdicts()) {
      all.append(to_tuple(one.name, one.stored_name, one.kind_name(), one.reason, one.doubtful));
    }
    return all;
  });
  m.def("onnx_metadata", property<&Network::metadata>);
  m.def("onnx_notes", property<&Network::notes>);
  m.def("onnx_source_of", [](nb::handle network, const std::string& value) {
    const Network::Source source = network_of(network).source_of(value);
    return to_tuple(source.op, source.inputs);
  });
  m.def("onnx_cut", [](nb::handle network, const std::vector<std::string>& outputs) {
    return AnyLayer(network_of(network).cut(outputs));
  });
  m.def("onnx_supported_ops", onnx::supported_ops);
}

}  // namespace oarlock::python

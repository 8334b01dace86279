#include <onnx/onnx_pb.h>

#include <limits>
#include <optional>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/ints.h"
#include "onnx/element_types.h"
#include "onnx/export/original.h"
#include "onnx/file.h"

namespace oarlock::onnx {
namespace {

namespace fs = std::filesystem;
using ::onnx::AttributeProto;
using ::onnx::TensorProto;

// That of opset 17.
constexpr std::int64_t kIrVersion = 8;
// A protobuf message holds less than 2 GiB. The rest is left for the nodes.
constexpr std::size_t kMostInlineBytes = std::size_t{1900} << 20U;
constexpr std::size_t kLeastExternalBytes = 1024;
// So that a runtime can map each tensor.
constexpr std::int64_t kExternalAlignment = 4096;

std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), tensor.bytes()};
}

void set_type(TensorProto& proto, const Tensor& tensor) {
  proto.set_data_type(static_cast<int>(element_type(tensor.dtype())));
  for (const std::int64_t size : tensor.shape()) proto.add_dims(size);
}

void set_tensor(TensorProto& proto, const Tensor& tensor) {
  set_type(proto, tensor);
  proto.set_raw_data(std::string(bytes_of(tensor)));
}

void set_entry(::onnx::StringStringEntryProto& entry, const std::string& key,
               const std::string& value) {
  entry.set_key(key);
  entry.set_value(value);
}

void set_attribute(AttributeProto& proto, const Attribute& attribute) {
  if (const auto* integer = std::get_if<std::int64_t>(&attribute)) {
    proto.set_type(AttributeProto::INT);
    proto.set_i(*integer);
  } else if (const auto* number = std::get_if<double>(&attribute)) {
    proto.set_type(AttributeProto::FLOAT);
    proto.set_f(static_cast<float>(*number));
  } else if (const auto* text = std::get_if<std::string>(&attribute)) {
    proto.set_type(AttributeProto::STRING);
    proto.set_s(*text);
  } else if (const auto* integers = std::get_if<Ints>(&attribute)) {
    proto.set_type(AttributeProto::INTS);
    for (const std::int64_t item : *integers) proto.add_ints(item);
  } else if (const auto* numbers = std::get_if<std::vector<double>>(&attribute)) {
    proto.set_type(AttributeProto::FLOATS);
    for (const double item : *numbers) proto.add_floats(static_cast<float>(item));
  } else if (const auto* texts = std::get_if<std::vector<std::string>>(&attribute)) {
    proto.set_type(AttributeProto::STRINGS);
    for (const std::string& item : *texts) proto.add_strings(item);
  } else {
    ensure(std::holds_alternative<Tensor>(attribute), "a subgraph cannot be written");
    proto.set_type(AttributeProto::TENSOR);
    set_tensor(*proto.mutable_t(), std::get<Tensor>(attribute));
  }
}

void set_node(::onnx::NodeProto& proto, const Node& node) {
  proto.set_op_type(node.op);
  proto.set_name(node.name);
  if (!node.domain.empty()) proto.set_domain(node.domain);
  for (const std::string& input : node.inputs) proto.add_input(input);
  for (const std::string& output : node.outputs) proto.add_output(output);
  for (const auto& [name, attribute] : node.attributes) {
    AttributeProto& added = *proto.add_attribute();
    added.set_name(name);
    set_attribute(added, attribute);
  }
}

void set_value_info(::onnx::ValueInfoProto& proto, const ValueInfo& info) {
  proto.set_name(info.name);
  auto& type = *proto.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(element_type(info.dtype)));
  if (!info.shape) return;
  auto& shape = *type.mutable_shape();
  for (const Size& size : *info.shape) {
    auto& dim = *shape.add_dim();
    if (const auto* number = std::get_if<std::int64_t>(&size)) {
      dim.set_dim_value(*number);
    } else if (const auto& name = std::get<std::string>(size); !name.empty()) {
      dim.set_dim_param(name);
    }
  }
}

/// The file of weights beside a model.
class ExternalData {
 public:
  explicit ExternalData(const fs::path& model)
      : name_(model.filename().string() + ".data"), file_(model.parent_path() / name_) {}

  void add(TensorProto& proto, const Tensor& tensor) {
    const std::int64_t offset = round_up(size_, kExternalAlignment);
    file_.write(std::string(offset - size_, '\0'));
    file_.write(bytes_of(tensor));
    size_ = offset + static_cast<std::int64_t>(tensor.bytes());
    set_type(proto, tensor);
    proto.set_data_location(TensorProto::EXTERNAL);
    set_entry(*proto.add_external_data(), "location", name_);
    set_entry(*proto.add_external_data(), "offset", std::to_string(offset));
    set_entry(*proto.add_external_data(), "length", std::to_string(tensor.bytes()));
  }

  void commit() { file_.commit(); }

 private:
  std::string name_;
  AtomicFile file_;
  std::int64_t size_ = 0;
};

/// Appends the nodes, and gives the model the outputs that the original had, in their order.
void append(const CopiedNodes& copied, ::onnx::ModelProto& model) {
  if (copied.outputs.empty()) return;
  ensure(model.MergeFromString(copied.message), "the copied nodes cannot be parsed");
  google::protobuf::RepeatedPtrField<::onnx::ValueInfoProto> outputs;
  outputs.Swap(model.mutable_graph()->mutable_output());
  for (const std::string& name : copied.order) {
    for (const ::onnx::ValueInfoProto& output : outputs) {
      if (output.name() == name) *model.mutable_graph()->add_output() = output;
    }
  }
}

}  // namespace

void write_file(const File& file, const fs::path& path) { write_file(file, {}, path); }

void write_file(const File& file, const CopiedNodes& copied, const fs::path& path) {
  AtomicFile target(path);
  ::onnx::ModelProto model;
  model.set_ir_version(kIrVersion);
  model.set_producer_name("oarlock");
  model.add_opset_import()->set_version(file.opset);
  for (const auto& [key, value] : file.metadata) set_entry(*model.add_metadata_props(), key, value);

  ::onnx::GraphProto& graph = *model.mutable_graph();
  graph.set_name("main");
  for (const ValueInfo& input : file.graph.inputs) set_value_info(*graph.add_input(), input);
  for (const ValueInfo& output : file.graph.outputs) set_value_info(*graph.add_output(), output);
  for (const Node& node : file.graph.nodes) set_node(*graph.add_node(), node);
  append(copied, model);

  std::size_t bytes = model.ByteSizeLong();
  for (const Stored& stored : file.graph.initializers) bytes += stored.value.bytes();
  std::optional<ExternalData> external;
  if (bytes > kMostInlineBytes) external.emplace(path);
  for (const auto& [name, value] : file.graph.initializers) {
    TensorProto& proto = *graph.add_initializer();
    proto.set_name(name);
    if (external && value.bytes() >= kLeastExternalBytes) {
      external->add(proto, value);
    } else {
      set_tensor(proto, value);
    }
  }

  if (model.ByteSizeLong() > std::numeric_limits<std::int32_t>::max())
    fail("cannot write '{}': its constants exceed the 2 GiB that ONNX allows", path.string());
  // The graph goes last, so that a file which is cut short is never a model without its metadata.
  ::onnx::ModelProto last;
  last.mutable_graph()->Swap(&graph);
  model.clear_graph();
  target.write(model.SerializeAsString());
  target.write(last.SerializeAsString());
  if (external) external->commit();
  target.commit();
}

}  // namespace oarlock::onnx

// From protobuf messages to plain data.

#include <google/protobuf/io/coded_stream.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <sstream>

#include "base/dtype.h"
#include "base/error_context.h"
#include "base/ints.h"
#include "base/printable.h"
#include "formats/limits.h"
#include "onnx/element_types.h"
#include "onnx/import/external_data.h"
#include "onnx/import/graph.h"
#include "onnx/import/ties.h"
#include "onnx/marks.h"

namespace oarlock::onnx {
namespace {

namespace proto = ::onnx;

// Fields that are newer than the oldest schema that we build with.
constexpr int kNodeOverload = 8;
constexpr int kNodeMetadata = 9;
constexpr int kFunctionDefaults = 11;
constexpr int kFunctionOverload = 13;
constexpr int kValueInfoMetadata = 4;
constexpr int kGraphMetadata = 16;

// Functions that call each other twice over would otherwise fill the memory.
constexpr std::size_t kMostInlinedBytes = std::size_t{256} << 20U;
constexpr int kDeepestNesting = 64;

/// The strings or messages in a field, whether or not the schema knows it.
Names field_bytes(const google::protobuf::Message& message, int number) {
  Names found;
  const auto* reflection = message.GetReflection();
  if (const auto* field = message.GetDescriptor()->FindFieldByNumber(number)) {
    if (!field->is_repeated()) return {reflection->GetString(message, field)};
    for (int i = 0; i < reflection->FieldSize(message, field); ++i) {
      found.push_back(reflection->GetRepeatedMessage(message, field, i).SerializeAsString());
    }
  }
  const auto& unknown = reflection->GetUnknownFields(message);
  for (int i = 0; i < unknown.field_count(); ++i) {
    const auto& field = unknown.field(i);
    if (field.number() == number && field.type() == field.TYPE_LENGTH_DELIMITED) {
      found.emplace_back(field.length_delimited());
    }
  }
  return found;
}

std::string note(const google::protobuf::Message& message, int field, std::string_view key) {
  proto::StringStringEntryProto entry;
  for (const std::string& bytes : field_bytes(message, field)) {
    if (entry.ParseFromString(bytes) && entry.key() == key) return entry.value();
  }
  return "";
}

/// Each parameter's name in the module, by its name in the program that PyTorch traced.
using Parameters = std::map<std::string, std::string>;

Parameters noted_parameters(const proto::GraphProto& graph) {
  // It has lines such as: p_fc_weight: PARAMETER target='fc.weight'
  std::istringstream signature(
      note(graph, kGraphMetadata, "pkg.torch.export.ExportedProgram.graph_signature"));
  constexpr std::string_view kMark = ": PARAMETER target='";
  Parameters parameters;
  for (std::string line; std::getline(signature, line);) {
    const std::size_t at = line.find(kMark);
    if (at == std::string::npos) continue;
    const std::size_t start = at + kMark.size();
    parameters[line.substr(0, at)] = line.substr(start, line.find('\'', start) - start);
  }
  return parameters;
}

/// The node's note has a call such as: linear(args = (%x, %p_fc_weight, %p_fc_bias))
Names parameters_taken(const proto::NodeProto& node, const Parameters& parameters) {
  const std::string call = note(node, kNodeMetadata, "pkg.torch.onnx.fx_node");
  Names taken;
  for (auto at = call.find('%'); at != std::string::npos; at = call.find('%', at)) {
    ++at;
    const auto found = parameters.find(call.substr(at, call.find_first_of(",)]} ", at) - at));
    if (found != parameters.end()) taken.push_back(found->second);
  }
  return taken;
}

/// Reads the notes of PyTorch's newer exporter. `buffers` gets the values that it notes as buffers,
/// or as folded from no parameter.
ParameterNotes read_notes(const proto::GraphProto& graph, Names& buffers) {
  const Parameters parameters = noted_parameters(graph);
  ParameterNotes notes;
  if (parameters.empty()) return notes;
  for (const auto& [traced, name] : parameters) notes.sources[name] = {name};
  for (const proto::NodeProto& node : graph.node()) {
    Names taken = parameters_taken(node, parameters);
    if (!taken.empty() && node.output_size() > 0) notes.taken[node.output(0)] = std::move(taken);
  }
  for (const proto::ValueInfoProto& info : graph.value_info()) {
    const std::string kind =
        note(info, kValueInfoMetadata, "pkg.torch.export.graph_signature.InputSpec.kind");
    const std::string folded =
        note(info, kValueInfoMetadata, "pkg.onnxscript.optimizer.folded_from");
    if (kind == "BUFFER" || kind == "CONSTANT_TENSOR") buffers.push_back(info.name());
    if (folded.empty()) continue;
    Names& sources = notes.sources[info.name()] = {};
    for (const auto& [traced, name] : parameters) {
      if (folded.find("'" + name + "'") != std::string::npos) sources.push_back(name);
    }
    const auto is_source = [&](const auto& entry) {
      return folded.find("'" + entry.second) != std::string::npos;
    };
    if (std::ranges::none_of(parameters, is_source)) buffers.push_back(info.name());
  }
  return notes;
}

std::string own_or_foreign(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

Names function_key(const std::string& domain, const std::string& name, const Names& overload) {
  return {own_or_foreign(domain), name, overload.empty() ? "" : overload.front()};
}

template <class Values>
Tensor from_list(const Values& values, const Ints& shape, DType dtype) {
  if (values.size() != element_count(shape)) {
    fail("its shape {} needs {} values, but it has {}", to_string(shape), element_count(shape),
         values.size());
  }
  Tensor tensor = Tensor::uninitialized(shape, dtype);
  visit_dtype(dtype, [&]<class T>(T) {
    std::ranges::transform(values, tensor.span<T>().begin(), [](auto value) {
      T element{};
      if constexpr (std::is_class_v<T>) {
        element.bits = static_cast<std::uint16_t>(value);
      } else {
        element = static_cast<T>(value);
      }
      return element;
    });
  });
  return tensor;
}

Tensor from_bytes(std::string_view bytes, const Ints& shape, DType dtype) {
  Tensor tensor = Tensor::uninitialized(shape, dtype);
  if (dtype == boolean) {
    std::ranges::transform(bytes, tensor.span<bool>().begin(), [](char c) { return c != 0; });
  } else if (!bytes.empty()) {
    std::memcpy(tensor.data(), bytes.data(), bytes.size());
  }
  return tensor;
}

Tensor widened_or_narrowed(const Tensor& tensor) {
  if (tensor.dtype() == float64) {
    // A mask made of the lowest double must stay finite, since it is multiplied by zero.
    constexpr double kLargest = std::numeric_limits<float>::max();
    for (double& value : tensor.span<double>()) {
      if (std::isfinite(value)) value = std::clamp(value, -kLargest, kLargest);
    }
  }
  return is_floating(tensor.dtype()) ? tensor.converted(float32) : tensor;
}

/// There are no sequences here, so a SequenceAt that reads a SplitToSequence takes over its inputs
/// and attributes, and leaves it unused.
void read_parts_directly(std::vector<Node>& nodes) {
  std::map<std::string, const Node*> splits;
  for (Node& node : nodes) {
    if (!node.domain.empty() || node.inputs.empty() || node.outputs.empty()) continue;
    if (node.op == "SplitToSequence") splits[node.outputs[0]] = &node;
    if (node.op != "SequenceAt" || node.inputs.size() != 2 || !splits.contains(node.inputs[0]))
      continue;
    const Node& split = *splits.at(node.inputs[0]);
    node.inputs[0] = split.inputs[0];
    node.inputs.insert(node.inputs.end(), split.inputs.begin() + 1, split.inputs.end());
    node.attributes = split.attributes;
  }
}

/// Where nodes are being read: in the model's graph, or in one call of a function.
struct Frame {
  std::string prefix;
  std::map<std::string, std::string> arguments;
  std::map<std::string, Attribute> attributes;
};

class Reader {
 public:
  explicit Reader(const std::filesystem::path& path) : external_(path) {}

  File read(proto::ModelProto& model) {
    for (const auto& entry : model.metadata_props()) file_.metadata[entry.key()] = entry.value();
    note_opset(model);
    file_.producer = model.producer_name();
    for (const proto::FunctionProto& function : model.functions()) {
      const Names overload = field_bytes(function, kFunctionOverload);
      functions_[function_key(function.domain(), function.name(), overload)] = &function;
      note_opset(function);
    }
    // Each message goes once it is read, so that the weights are never held twice.
    std::vector<Stored> initializers;
    for (proto::TensorProto& message : *model.mutable_graph()->mutable_initializer()) {
      const std::string name = as_utf8(message.name());
      initializers.push_back({name, tensor(message, name)});
      proto::TensorProto().Swap(&message);
    }
    model.mutable_graph()->clear_initializer();
    file_.graph = graph(model.graph(), {});
    file_.graph.initializers = std::move(initializers);
    const ParameterNotes notes = read_notes(model.graph(), file_.graph.buffers);
    for (const std::string& name : restore_ties(file_.graph, notes)) {
      file_.metadata[kWeightsKey] += as_line(name);
    }
    return std::move(file_);
  }

 private:
  void note_opset(const auto& message) {
    for (const auto& opset : message.opset_import()) {
      if (file_.opset == 0 && own_or_foreign(opset.domain()).empty()) file_.opset = opset.version();
    }
  }

  void count_node() {
    if (++node_count_ > kMostNodes) fail("it has more than the limit of {} nodes", kMostNodes);
  }

  void count_inlined(std::size_t bytes) {
    inlined_bytes_ += bytes;
    if (inlined_bytes_ <= kMostInlinedBytes) return;
    fail("its functions expand to more than the limit of {} MiB", kMostInlinedBytes >> 20U);
  }

  /// Counts an attribute that a function takes from its caller, each time that it does.
  template <class Value>
  void count_copy(const Value& value) {
    if constexpr (std::is_same_v<Value, std::shared_ptr<const Graph>>) {
      for_each_node(value->nodes, [&](const Node&) { count_node(); });
    } else if constexpr (std::is_same_v<Value, Names>) {
      for (const std::string& text : value) count_inlined(sizeof(std::string) + text.size());
    } else if constexpr (std::ranges::range<Value>) {
      count_inlined(value.size() * sizeof(typename Value::value_type));
    }
  }

  std::string name_in(const Frame& frame, const std::string& local) {
    if (frame.prefix.empty()) return as_utf8(local);
    const auto argument = frame.arguments.find(local);
    std::string name = local.empty() ? local : as_utf8(frame.prefix + local);
    if (argument != frame.arguments.end()) name = argument->second;
    count_inlined(sizeof(std::string) + name.size());
    return name;
  }

  Tensor elements(const proto::TensorProto& message, DType dtype) {
    const Ints shape(message.dims().begin(), message.dims().end());
    const auto size = static_cast<std::size_t>(
        formats::stored_bytes(shape, static_cast<std::int64_t>(size_of(dtype))));
    if (message.data_location() == proto::TensorProto::EXTERNAL) {
      std::map<std::string, std::string> entries;
      for (const auto& entry : message.external_data()) entries[entry.key()] = entry.value();
      return from_bytes(external_.bytes(entries, size), shape, dtype);
    }
    if (message.has_raw_data()) {
      if (message.raw_data().size() != size) {
        fail("its shape {} needs {} bytes, but it has {}", to_string(shape), size,
             message.raw_data().size());
      }
      return from_bytes(message.raw_data(), shape, dtype);
    }
    if (dtype == float32) return from_list(message.float_data(), shape, dtype);
    if (dtype == float64) return from_list(message.double_data(), shape, dtype);
    if (dtype == int64) return from_list(message.int64_data(), shape, dtype);
    return from_list(message.int32_data(), shape, dtype);
  }

  Tensor tensor(const proto::TensorProto& message, const std::string& name) {
    const std::optional<DType> dtype = stored_dtype(message.data_type());
    if (!dtype) {
      file_.foreign_types[name] = element_type_name(message.data_type());
      return {};
    }
    return with_context("the tensor '" + name + "'",
                        [&] { return widened_or_narrowed(elements(message, *dtype)); });
  }

  ValueInfo input(const proto::ValueInfoProto& message, const Frame& frame) {
    ValueInfo info{name_in(frame, message.name())};
    const auto& type = message.type().tensor_type();
    if (!message.type().has_tensor_type()) {
      file_.foreign_types[info.name] = "no tensor but a sequence, a map or an optional";
    } else if (!stored_dtype(type.elem_type())) {
      file_.foreign_types[info.name] = element_type_name(type.elem_type());
    } else {
      info.dtype = computed_dtype(type.elem_type());
    }
    if (!type.has_shape()) return info;
    if (const int rank = type.shape().dim_size(); rank > kMaxRank) {
      fail("the input '{}' has {} axes; the limit is {}", info.name, rank, kMaxRank);
    }
    info.shape.emplace();
    for (const auto& size : type.shape().dim()) {
      const bool fixed = size.has_dim_value() && size.dim_value() >= 0;
      info.shape->push_back(fixed ? Size(size.dim_value()) : Size(as_utf8(size.dim_param())));
    }
    return info;
  }

  Graph graph(const proto::GraphProto& message, const Frame& frame) {
    if (++depth_ > kDeepestNesting) {
      fail("its branches are nested too deeply; the limit is {} levels", kDeepestNesting);
    }
    Graph result;
    for (const auto& info : message.input()) result.inputs.push_back(input(info, frame));
    // What an output declares beyond its name is only a hint.
    for (const auto& info : message.output())
      result.outputs.push_back({name_in(frame, info.name())});
    for (const auto& stored : message.initializer()) {
      const std::string name = name_in(frame, stored.name());
      result.initializers.push_back({name, tensor(stored, name)});
    }
    for (const auto& sparse : message.sparse_initializer()) {
      file_.foreign_types[name_in(frame, sparse.values().name())] = "a sparse tensor";
    }
    for (const auto& node : message.node()) add_node(node, frame, result.nodes);
    sort_nodes(result.nodes);
    read_parts_directly(result.nodes);
    --depth_;
    return result;
  }

  /// `owner` is the value that a tensor of a foreign type is blamed on.
  Attribute attribute(const proto::AttributeProto& message, const Frame& frame,
                      const std::string& owner) {
    if (message.has_t()) return tensor(message.t(), owner);
    if (message.has_g()) return std::make_shared<const Graph>(graph(message.g(), frame));
    // A writer may leave out a field that is zero or empty, and an old one the type.
    const auto is = [&](int type, bool present) { return present || message.type() == type; };
    if (is(message.FLOAT, message.has_f())) return double{message.f()};
    if (is(message.INT, message.has_i())) return std::int64_t{message.i()};
    if (is(message.STRING, message.has_s())) return message.s();
    if (is(message.FLOATS, message.floats_size() > 0)) {
      return std::vector<double>(message.floats().begin(), message.floats().end());
    }
    if (is(message.STRINGS, message.strings_size() > 0)) {
      return Names(message.strings().begin(), message.strings().end());
    }
    return Ints(message.ints().begin(), message.ints().end());
  }

  void add_node(const proto::NodeProto& message, const Frame& frame, std::vector<Node>& nodes) {
    count_node();
    Node node{.op = message.op_type(),
              .name = name_in(frame, message.name()),
              .domain = own_or_foreign(message.domain())};
    for (const std::string& name : message.input()) node.inputs.push_back(name_in(frame, name));
    for (const std::string& name : message.output()) node.outputs.push_back(name_in(frame, name));
    const std::string owner = node.outputs.empty() ? "" : node.outputs.front();
    for (const auto& given : message.attribute()) {
      if (given.ref_attr_name().empty()) {
        node.attributes[given.name()] = attribute(given, frame, owner);
      } else if (frame.attributes.contains(given.ref_attr_name())) {
        const Attribute& passed = frame.attributes.at(given.ref_attr_name());
        std::visit([&](const auto& value) { count_copy(value); }, passed);
        node.attributes[given.name()] = passed;
      }
    }
    const auto function =
        functions_.find(function_key(node.domain, node.op, field_bytes(message, kNodeOverload)));
    if (function == functions_.end()) {
      nodes.push_back(std::move(node));
    } else {
      add_call(node, *function->second, nodes);
    }
  }

  void add_call(const Node& call, const proto::FunctionProto& function, std::vector<Node>& nodes) {
    if (++depth_ > kDeepestNesting) {
      fail("the function '{}' calls itself, or is nested too deeply; the limit is {} levels",
           function.name(), kDeepestNesting);
    }
    count_inlined(function.ByteSizeLong());
    if (std::ssize(call.inputs) > function.input_size() ||
        std::ssize(call.outputs) > function.output_size()) {
      fail("{} has more inputs or outputs than its function", describe(call));
    }
    Frame frame{fmt::format("{}#{}/", call.op, call_count_++), {}, call.attributes};
    for (const std::string& bytes : field_bytes(function, kFunctionDefaults)) {
      proto::AttributeProto fallback;
      if (!fallback.ParseFromString(bytes)) fail("the function '{}' is damaged", function.name());
      frame.attributes.emplace(fallback.name(), attribute(fallback, frame, call.name));
    }
    for (int i = 0; i < function.input_size(); ++i) {
      frame.arguments[function.input(i)] = i < std::ssize(call.inputs) ? call.inputs[i] : "";
    }
    for (int i = 0; i < std::ssize(call.outputs); ++i) {
      const std::string& result = call.outputs[i];
      if (!result.empty() && !frame.arguments.emplace(function.output(i), result).second) {
        nodes.push_back({"Identity", {name_in(frame, function.output(i))}, {result}});
      }
    }
    for (const auto& node : function.node()) add_node(node, frame, nodes);
    --depth_;
  }

  ExternalData external_;
  File file_;
  std::map<Names, const proto::FunctionProto*> functions_;
  std::size_t node_count_ = 0;
  std::size_t call_count_ = 0;
  std::size_t inlined_bytes_ = 0;
  int depth_ = 0;
};

proto::ModelProto parse(std::string_view bytes) {
  if (bytes.empty()) fail("it is empty");
  if (bytes.starts_with("version https://git-lfs")) {
    fail("it is a Git LFS pointer, not the model: fetch that with `git lfs pull`");
  }
  if (bytes.starts_with("PK\3\4")) {
    fail("it is a zip archive, such as a PyTorch checkpoint, and not an ONNX model");
  }
  if (bytes.size() > std::numeric_limits<int>::max()) {
    fail("it is not an ONNX model, which holds at most 2 GiB and keeps the rest in external data");
  }
  proto::ModelProto model;
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  // A branch is three messages deep, and protobuf does not say when its own limit is the cause.
  stream.SetRecursionLimit(8 * kDeepestNesting);
  if (model.ParseFromCodedStream(&stream) && stream.ConsumedEntireMessage() && model.has_graph()) {
    return model;
  }
  // A model starts with the tag of its format's version.
  fail("{}", bytes.front() == '\x08' ? "it is cut short or damaged" : "it is not an ONNX model");
}

}  // namespace

File read_file(const std::filesystem::path& path) {
  formats::MappedFile mapped = formats::map_file(path);
  return with_context("cannot read '" + path.string() + "'", [&] {
    proto::ModelProto model = parse({mapped.data.get(), mapped.size});
    mapped = {};
    return Reader(path).read(model);
  });
}

File read_bytes(std::string_view bytes) {
  return with_context("cannot read the ONNX model", [&] {
    proto::ModelProto model = parse(bytes);
    return Reader({}).read(model);
  });
}

}  // namespace oarlock::onnx

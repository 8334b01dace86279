// From protobuf messages to plain data.

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error_context.h"
#include "base/file_pages.h"
#include "base/host_tensors.h"
#include "base/ints.h"
#include "base/printable.h"
#include "onnx/element_types.h"
#include "onnx/import/expansion.h"
#include "onnx/import/external_data.h"
#include "onnx/import/graph.h"
#include "onnx/import/newer_fields.h"
#include "onnx/import/read_tensor.h"
#include "onnx/import/subgraphs.h"
#include "onnx/import/weights/torch_notes.h"

namespace oarlock::onnx {
namespace {

namespace proto = ::onnx;

// Functions that call each other twice over would otherwise fill the memory.
constexpr std::size_t kMostInlinedBytes = std::size_t{256} << 20U;
constexpr int kDeepestNesting = 64;

std::string own_or_foreign(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

Names function_key(const std::string& domain, const std::string& name, const Names& overload) {
  return {own_or_foreign(domain), name, overload.empty() ? "" : overload.front()};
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
    note_half_types(model.graph().input());
    note_half_types(model.graph().output());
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
      initializers.push_back({name, stored_tensor(message, name)});
      proto::TensorProto().Swap(&message);
    }
    model.mutable_graph()->clear_initializer();
    file_.graph = graph(model.graph(), {});
    file_.graph.initializers = std::move(initializers);
    if (file_.opset == 0 && model.opset_import_size() > 0) assume_opset();
    expand_nodes(file_);
    hoist_from_subgraphs(file_);
    file_.torch_notes = std::make_shared<const TorchNotes>(read_torch_notes(model));
    file_.paths = external_.paths();
    return std::move(file_);
  }

 private:
  void note_opset(const auto& message) {
    for (const auto& opset : message.opset_import()) {
      if (file_.opset == 0 && own_or_foreign(opset.domain()).empty()) file_.opset = opset.version();
    }
  }

  /// A file with none of ONNX's own ops need not name their opset, but its expansions need one.
  void assume_opset() {
    const auto is_own = [](const Node& node) { return node.domain.empty(); };
    if (std::ranges::none_of(file_.graph.nodes, is_own)) file_.opset = 13;
  }

  void note_half_types(const auto& values) {
    for (const proto::ValueInfoProto& value : values) {
      const std::optional<DType> dtype = stored_dtype(value.type().tensor_type().elem_type());
      if (dtype && is_half(*dtype)) file_.half_types[as_utf8(value.name())] = *dtype;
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

  Tensor tensor(const proto::TensorProto& message, const std::string& name) {
    return widened(stored_tensor(message, name));
  }

  Tensor stored_tensor(const proto::TensorProto& message, const std::string& name) {
    const std::optional<DType> dtype = stored_dtype(message.data_type());
    if (!dtype) {
      file_.foreign_types[name] = element_type_name(message.data_type());
      return {};
    }
    return with_context("the tensor '" + name + "'",
                        [&] { return read_tensor(message, *dtype, external_); });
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
    for (const auto& info : message.input()) {
      // A subgraph's inputs have the types of what it is given, and often declare none.
      result.inputs.push_back(depth_ == 1 ? input(info, frame)
                                          : ValueInfo{name_in(frame, info.name())});
    }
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

/// Gives protobuf the bytes, and releases a file's pages behind it, so that the file and the
/// message are never both resident.
class ReleasingSource final : public google::protobuf::io::CopyingInputStream {
 public:
  explicit ReleasingSource(std::string_view bytes) : left_(bytes), unreleased_(bytes.data()) {}

  int Read(void* buffer, int size) override {
    constexpr std::ptrdiff_t kReleasedAtOnce = std::ptrdiff_t{2} << 20;
    const std::size_t count = left_.copy(static_cast<char*>(buffer), size);
    left_.remove_prefix(count);
    if (const std::ptrdiff_t read = left_.data() - unreleased_; read >= kReleasedAtOnce) {
      release_file_pages(std::exchange(unreleased_, left_.data()), read);
    }
    return static_cast<int>(count);
  }

 private:
  std::string_view left_;
  const char* unreleased_;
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
  constexpr int kBlockBytes = 64 << 10;
  ReleasingSource source(bytes);
  google::protobuf::io::CopyingInputStreamAdaptor blocks(&source, kBlockBytes);
  google::protobuf::io::CodedInputStream stream(&blocks);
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

#include "onnx/export/original.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <map>
#include <ranges>
#include <set>

#include "base/printable.h"
#include "formats/mapped_file.h"
#include "onnx/element_types.h"
#include "onnx/export/export_ops.h"

namespace oarlock::onnx {

namespace proto = ::onnx;

/// Without the weights.
struct Original::Message {
  proto::ModelProto model;
};

namespace {

using NameSet = std::set<std::string>;

/// A larger initializer is a weight, and no table of labels.
constexpr std::size_t kMostCopiedBytes = std::size_t{16} << 20U;

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

const proto::AttributeProto* labels_of(const proto::NodeProto& node) {
  for (const proto::AttributeProto& attribute : node.attribute()) {
    const bool filled = attribute.ints_size() + attribute.strings_size() > 0;
    if (attribute.name().starts_with("classlabels_") && filled) return &attribute;
  }
  return nullptr;
}

proto::NodeProto& add_node(proto::GraphProto& graph, const std::string& op, const Names& inputs,
                           const std::string& output) {
  proto::NodeProto& node = *graph.add_node();
  node.set_op_type(op);
  for (const std::string& input : inputs) node.add_input(input);
  node.add_output(output);
  return node;
}

void add_constant(proto::GraphProto& graph, const std::string& name,
                  const proto::TensorProto& value) {
  proto::AttributeProto& attribute = *add_node(graph, "Constant", {}, name).add_attribute();
  attribute.set_name("value");
  attribute.set_type(proto::AttributeProto::TENSOR);
  *attribute.mutable_t() = value;
}

/// A LinearClassifier gives its label from its own coefficients, which training makes stale. These
/// nodes give it from the scores.
void add_label_nodes(const proto::NodeProto& classifier, proto::GraphProto& graph) {
  const std::string& label = classifier.output(0);
  const proto::AttributeProto& labels = *labels_of(classifier);
  proto::TensorProto table;
  table.set_data_type(labels.ints_size() > 0 ? table.INT64 : table.STRING);
  table.add_dims(labels.ints_size() + labels.strings_size());
  *table.mutable_int64_data() = labels.ints();
  *table.mutable_string_data() = labels.strings();
  add_constant(graph, label + "/classes", table);
  proto::NodeProto& best = add_node(graph, "ArgMax", {classifier.output(1)}, label + "/best");
  for (const auto& [name, value] : {std::pair{"axis", 1}, std::pair{"keepdims", 0}}) {
    proto::AttributeProto& attribute = *best.add_attribute();
    attribute.set_name(name);
    attribute.set_type(proto::AttributeProto::INT);
    attribute.set_i(value);
  }
  add_node(graph, "Gather", {label + "/classes", label + "/best"}, label);
}

/// Keeps what may be copied, with Constant nodes in place of initializers.
proto::GraphProto without_weights(const proto::GraphProto& whole) {
  proto::GraphProto graph;
  *graph.mutable_output() = whole.output();
  for (const proto::TensorProto& stored : whole.initializer()) {
    const bool is_weight =
        is_floating(stored_dtype(stored.data_type()).value_or(int64)) && stored.dims_size() > 1;
    if (is_weight || stored.data_location() == stored.EXTERNAL) continue;
    if (stored.ByteSizeLong() <= kMostCopiedBytes) add_constant(graph, stored.name(), stored);
  }
  for (const proto::NodeProto& node : whole.node()) {
    if (node.op_type() == "LinearClassifier") {
      if (node.output_size() == 2 && labels_of(node) != nullptr) add_label_nodes(node, graph);
    } else if (node.op_type() != "LinearRegressor" && node.ByteSizeLong() <= kMostCopiedBytes) {
      *graph.add_node() = node;
    }
  }
  return graph;
}

/// Whether the op means in the export's opset what it means in `opset`.
bool keeps_its_meaning(const std::string& op, std::int64_t opset) {
  static const NameSet unchanged = {"Add",       "And",
                                    "ArgMax",    "ArgMin",
                                    "Cast",      "Compress",
                                    "Concat",    "Constant",
                                    "Div",       "Equal",
                                    "Expand",    "Flatten",
                                    "Gather",    "GatherElements",
                                    "GatherND",  "Greater",
                                    "Identity",  "Less",
                                    "Mul",       "NonMaxSuppression",
                                    "NonZero",   "Not",
                                    "Or",        "Reshape",
                                    "Shape",     "Sub",
                                    "Transpose", "Unique",
                                    "Where"};
  static const NameSet since_13 = {"ReduceSum", "Slice", "Squeeze", "TopK", "Unsqueeze"};
  if (opset >= 13 && opset <= kExportedOpset) return op != "RoiAlign";
  return (opset >= 7 && unchanged.contains(op)) || (opset >= 13 && since_13.contains(op));
}

/// Finds the nodes between the values of an imported network and the file's other outputs.
class Copier {
 public:
  Copier(const proto::ModelProto& model, const Network& imported) : model_(model) {
    const Names values = imported.value_names();
    imported_.insert(values.begin(), values.end());
    for (const Verdict& verdict : imported.verdicts()) {
      const bool changes =
          verdict.kind == Verdict::Kind::weight || verdict.kind == Verdict::Kind::statistic;
      if (changes) trained_.insert(verdict.stored_name);
    }
    // The import has a tensor in place of a ZipMap's dictionaries, and float32 in place of halves.
    has_own_types_ = imported.half_types().empty();
    NameSet dictionaries;
    for (const proto::NodeProto& node : model.graph().node()) {
      const bool zipped = node.op_type() == "ZipMap" ||
                          std::ranges::any_of(node.input(), [&](const std::string& name) {
                            return dictionaries.contains(name);
                          });
      for (const std::string& output : node.output()) {
        if (zipped) dictionaries.insert(output);
        if (zipped || node.op_type() == "Constant") imported_.erase(output);
      }
      if (can_copy(node)) computable_.insert(node.output().begin(), node.output().end());
    }
  }

  CopiedNodes run() const {
    CopiedNodes copied;
    proto::ModelProto part;
    NameSet needed;
    for (const proto::ValueInfoProto& output : model_.graph().output()) {
      const std::string name = as_utf8(output.name());
      copied.order.push_back(name);
      if (imported_.contains(name)) continue;
      (computable_.contains(name) ? copied.outputs : copied.lost).push_back(name);
      if (!computable_.contains(name)) continue;
      needed.insert(name);
      proto::TypeProto& type = *(*part.mutable_graph()->add_output() = output).mutable_type();
      // The export's batch size may be free where the file's was fixed.
      if (type.tensor_type().shape().dim_size() > 0 &&
          type.tensor_type().shape().dim(0).has_dim_value()) {
        type.mutable_tensor_type()->mutable_shape()->mutable_dim(0)->Clear();
      }
    }
    NameSet domains;
    for (const proto::NodeProto* node : nodes_for(needed)) {
      domains.insert(node->domain());
      copy(*node, copied, *part.mutable_graph()->add_node());
    }
    for (const auto& opset : model_.opset_import()) {
      if (!is_standard(opset.domain()) && domains.erase(opset.domain()) > 0)
        *part.add_opset_import() = opset;
    }
    copied.message = part.SerializeAsString();
    return copied;
  }

 private:
  bool can_copy(const proto::NodeProto& node) const {
    const auto is_there = [&](const std::string& name) {
      return name.empty() ||
             (imported_.contains(name) ? has_own_types_ : computable_.contains(name));
    };
    const auto is_trained = [&](const std::string& name) { return trained_.contains(name); };
    const auto is_called = [&](const auto& function) { return function.name() == node.op_type(); };
    if (!std::ranges::all_of(node.input(), is_there) ||
        std::ranges::any_of(node.output(), is_trained) ||
        std::ranges::any_of(node.attribute(), &proto::AttributeProto::has_g) ||
        std::ranges::any_of(model_.functions(), is_called)) {
      return false;
    }
    if (!is_standard(node.domain())) return true;
    return std::ranges::any_of(model_.opset_import(), [&](const auto& opset) {
      return is_standard(opset.domain()) && keeps_its_meaning(node.op_type(), opset.version());
    });
  }

  std::vector<const proto::NodeProto*> nodes_for(NameSet needed) const {
    std::vector<const proto::NodeProto*> nodes;
    const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
    for (const proto::NodeProto& node : std::views::reverse(model_.graph().node())) {
      if (std::ranges::none_of(node.output(), is_needed)) continue;
      nodes.push_back(&node);
      for (const std::string& input : node.input()) {
        if (!input.empty() && !imported_.contains(input)) needed.insert(input);
      }
    }
    std::ranges::reverse(nodes);
    return nodes;
  }

  /// Inner values get a prefix, so that none has the name of an exported one.
  void copy(const proto::NodeProto& node, CopiedNodes& copied, proto::NodeProto& target) const {
    const auto rename = [&](std::string& name) {
      if (!name.empty() && std::ranges::count(copied.outputs, name) == 0) name.insert(0, "copied/");
    };
    target = node;
    target.clear_name();
    std::ranges::for_each(*target.mutable_output(), rename);
    for (std::string& input : *target.mutable_input()) {
      if (!imported_.contains(input)) {
        rename(input);
      } else if (std::ranges::count(copied.inputs, input) == 0) {
        copied.inputs.push_back(input);
      }
    }
  }

  const proto::ModelProto& model_;
  NameSet imported_;
  NameSet trained_;
  NameSet computable_;
  bool has_own_types_ = true;
};

Names labels_in(const proto::TensorProto& table) {
  Names labels;
  for (const std::string& label : table.string_data()) labels.push_back(as_utf8(label));
  for (const std::int64_t label : table.int64_data()) labels.push_back(std::to_string(label));
  for (const std::int32_t label : table.int32_data()) labels.push_back(std::to_string(label));
  const auto add_raw = [&]<class T>(T label) {
    for (std::size_t at = 0; at + sizeof label <= table.raw_data().size(); at += sizeof label) {
      std::memcpy(&label, table.raw_data().data() + at, sizeof label);
      labels.push_back(std::to_string(label));
    }
  };
  if (table.data_type() == table.INT64) add_raw(std::int64_t{});
  if (table.data_type() == table.INT32) add_raw(std::int32_t{});
  return labels;
}

using Producers = std::map<std::string, const proto::NodeProto*>;

/// The value, and those between it and the last layers before it.
NameSet since_last_layer(const Producers& producers, const std::string& value) {
  NameSet found;
  for (Names open = {value}; !open.empty();) {
    const std::string name = open.back();
    open.pop_back();
    const auto producer = producers.find(name);
    const std::string op = producer == producers.end() ? "" : producer->second->op_type();
    if (name.empty() || op == "Constant" || op == "Shape" || !found.insert(name).second) continue;
    if (op.empty() || op == "MatMul" || op == "Gemm" || op.starts_with("Conv")) continue;
    open.insert(open.end(), producer->second->input().begin(), producer->second->input().end());
  }
  return found;
}

}  // namespace

Original::Original(const std::filesystem::path& path) {
  const auto message = std::make_shared<Message>();
  proto::ModelProto& model = message->model;
  const formats::MappedFile file = formats::map_file(path);
  // The import says what is wrong with a file that cannot be parsed.
  if (file.size > std::numeric_limits<int>::max() ||
      !model.ParseFromArray(file.data.get(), static_cast<int>(file.size))) {
    model.Clear();
  }
  model.set_allocated_graph(new proto::GraphProto(without_weights(model.graph())));
  message_ = message;
}

Names Original::output_names() const {
  Names names;
  for (const auto& output : message_->model.graph().output())
    names.push_back(as_utf8(output.name()));
  return names;
}

bool Original::is_label(const std::string& output) const {
  return std::ranges::any_of(message_->model.graph().output(), [&](const auto& declared) {
    const int type = declared.type().tensor_type().elem_type();
    return declared.name() == output && type != 0 &&
           !is_floating(stored_dtype(type).value_or(int64));
  });
}

Names Original::class_labels(const std::string& scores) const {
  const auto& nodes = message_->model.graph().node();
  Producers producers;
  for (const proto::NodeProto& node : nodes) {
    for (const std::string& output : node.output()) producers[output] = &node;
  }
  const auto producer = [&](const std::string& name, const char* op) {
    const auto found = producers.find(name);
    return found != producers.end() && found->second->op_type() == op ? found->second : nullptr;
  };
  const NameSet own = since_last_layer(producers, scores);
  const auto is_own = [&](const std::string& name) { return own.contains(name); };
  // A label is looked up in a table, at the position of the best of these scores.
  for (const proto::NodeProto& node : nodes) {
    const bool looks_up = node.op_type() == "Gather" || node.op_type() == "ArrayFeatureExtractor";
    if (!looks_up || node.input_size() != 2) continue;
    const proto::NodeProto* table = producer(node.input(0), "Constant");
    const proto::NodeProto* best = producer(node.input(1), "ArgMax");
    if (table == nullptr || best == nullptr || table->attribute_size() != 1 ||
        best->input_size() != 1 || table->attribute(0).t().dims_size() != 1 ||
        std::ranges::none_of(since_last_layer(producers, best->input(0)), is_own)) {
      continue;
    }
    if (Names labels = labels_in(table->attribute(0).t()); !labels.empty()) return labels;
  }
  return {};
}

CopiedNodes Original::nodes_beyond(const Network& imported) const {
  return Copier(message_->model, imported).run();
}

}  // namespace oarlock::onnx

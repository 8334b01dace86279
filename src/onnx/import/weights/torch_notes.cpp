#include "onnx/import/weights/torch_notes.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <charconv>
#include <sstream>

#include "onnx/import/newer_fields.h"

namespace oarlock::onnx {
namespace {

namespace proto = ::onnx;

std::string note(const google::protobuf::Message& message, int field, std::string_view key) {
  proto::StringStringEntryProto entry;
  for (const std::string& bytes : field_bytes(message, field)) {
    if (entry.ParseFromString(bytes) && entry.key() == key) return entry.value();
  }
  return "";
}

/// What follows the first `mark`, up to one of the characters `ends`.
std::string after(const std::string& text, std::string_view mark, const char* ends) {
  const std::size_t at = text.find(mark);
  if (at == std::string::npos) return "";
  const std::size_t start = at + mark.size();
  return text.substr(start, text.find_first_of(ends, start) - start);
}

/// What the module holds, by the names in the program that PyTorch traced.
struct Signature {
  /// With their names in the module.
  std::map<std::string, std::string> parameters;
  NameSet buffers;
};

/// The note has lines such as: p_fc_weight: PARAMETER target='fc.weight'
Signature read_signature(const proto::GraphProto& graph) {
  std::istringstream lines(
      note(graph, kGraphMetadata, "pkg.torch.export.ExportedProgram.graph_signature"));
  Signature signature;
  for (std::string line; std::getline(lines, line);) {
    const std::string traced = line.substr(0, line.find(':'));
    const std::string kind = after(line, ": ", " ");
    if (kind == "PARAMETER") signature.parameters[traced] = after(line, "target='", "'");
    if (kind == "BUFFER" || kind == "CONSTANT_TENSOR") signature.buffers.insert(traced);
  }
  return signature;
}

/// The third argument of: embedding(args = (%p_table_weight, %ids, 0))
std::optional<std::int64_t> padding_row(const std::string& arguments) {
  const std::size_t second = arguments.find(", ");
  const std::size_t third = second == std::string::npos ? second : arguments.find(", ", second + 1);
  if (third == std::string::npos) return {};
  std::int64_t row = -1;
  std::from_chars(arguments.data() + third + 2, arguments.data() + arguments.size(), row);
  return row < 0 ? std::nullopt : std::optional(row);
}

/// The note reads: [target=torch.ops.aten.linear.default](args = (%x, %p_fc_weight, %p_fc_bias))
TorchCall read_call(const std::string& text, const Signature& signature) {
  TorchCall call{.function = after(text, "torch.ops.aten.", ".]")};
  const std::string arguments = after(text, "args = ", "");
  for (auto at = arguments.find('%'); at != std::string::npos; at = arguments.find('%', at)) {
    ++at;
    const std::string traced = arguments.substr(at, arguments.find_first_of(",)]} ", at) - at);
    if (signature.parameters.contains(traced)) {
      call.parameters.push_back(signature.parameters.at(traced));
    } else if (!signature.buffers.contains(traced)) {
      ++call.computed;
    }
  }
  if (call.function == "embedding") call.padding_row = padding_row(arguments);
  return call;
}

/// The note is a list such as: ['fc.weight', 'val_3']
void read_sources(const std::string& name, const std::string& folded, TorchNotes& notes) {
  Names& sources = notes.sources[name] = {};
  bool related = false;
  for (const std::string& parameter : notes.parameters) {
    if (folded.find("'" + parameter + "'") != std::string::npos) sources.push_back(parameter);
    // Fusions name their results after a parameter, as in 'conv.weight_bias'.
    related = related || folded.find("'" + parameter + "_") != std::string::npos;
  }
  if (sources.empty() && !related) notes.buffers.insert(name);
}

/// The last but one of a note such as: ['', 'model', 'model.embed_tokens', 'embedding']
std::string calling_module(const proto::NodeProto& node) {
  const std::string scopes = note(node, kNodeMetadata, "pkg.torch.onnx.name_scopes");
  const std::string outer = scopes.substr(0, scopes.rfind("', '"));
  return outer.substr(outer.rfind('\'') + 1);
}

void read_aliases(const proto::GraphProto& graph, TorchNotes& notes) {
  NameSet unused = notes.parameters;
  for (const auto& [output, call] : notes.calls) {
    for (const std::string& name : call.parameters) unused.erase(name);
  }
  NameSet seen;
  for (const proto::NodeProto& node : graph.node()) {
    if (node.output_size() == 0 || !notes.calls.contains(node.output(0))) continue;
    for (const std::string& name : notes.calls.at(node.output(0)).parameters) {
      if (!seen.insert(name).second) continue;
      const std::string alias = calling_module(node) + "." + name.substr(name.rfind('.') + 1);
      if (unused.contains(alias)) notes.aliases[name] = alias;
    }
  }
}

}  // namespace

TorchNotes read_torch_notes(const proto::ModelProto& model) {
  const proto::GraphProto& graph = model.graph();
  const Signature signature = read_signature(graph);
  TorchNotes notes;
  // It imports every domain that it knows, whether or not it uses them.
  for (const auto& opset : model.opset_import()) {
    notes.is_optimised = notes.is_optimised || opset.domain() == "com.microsoft.nchwc";
  }
  if (signature.parameters.empty()) return notes;
  for (const auto& [traced, name] : signature.parameters) {
    notes.parameters.insert(name);
    notes.sources[name] = {name};
  }
  for (const proto::NodeProto& node : graph.node()) {
    const std::string text = note(node, kNodeMetadata, "pkg.torch.onnx.fx_node");
    if (text.empty() || node.output_size() == 0) continue;
    notes.calls[node.output(0)] = read_call(text, signature);
  }
  for (const proto::ValueInfoProto& info : graph.value_info()) {
    const std::string kind =
        note(info, kValueInfoMetadata, "pkg.torch.export.graph_signature.InputSpec.kind");
    const std::string folded =
        note(info, kValueInfoMetadata, "pkg.onnxscript.optimizer.folded_from");
    if (kind == "BUFFER" || kind == "CONSTANT_TENSOR") notes.buffers.insert(info.name());
    if (!folded.empty()) read_sources(info.name(), folded, notes);
  }
  read_aliases(graph, notes);
  return notes;
}

}  // namespace oarlock::onnx

#include "onnx/import/torch_notes.h"

#include <algorithm>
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

}  // namespace

ParameterNotes read_torch_notes(const proto::GraphProto& graph, Names& buffers) {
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

}  // namespace oarlock::onnx

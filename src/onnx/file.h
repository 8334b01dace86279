#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "oarlock/tensor.h"

/// An ONNX file as plain data, so that only its reader and its writer see protobuf.
namespace oarlock::onnx {

struct Graph;
struct TorchNotes;

using Attribute = std::variant<std::int64_t, double, std::string, Ints, std::vector<double>,
                               std::vector<std::string>, Tensor, std::shared_ptr<const Graph>>;

struct Node {
  std::string op;
  /// "" stands for an optional one that is left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, Attribute> attributes;
  std::string name;
  /// "" for ONNX's own ops.
  std::string domain;
};

/// A number, or the name of a free size, which may be "".
using Size = std::variant<std::int64_t, std::string>;

struct ValueInfo {
  std::string name;
  DType dtype = float32;
  /// None where the file gives no rank.
  std::optional<std::vector<Size>> shape;
};

struct Stored {
  std::string name;
  Tensor value;
};

struct Graph {
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::vector<Stored> initializers;
  /// In topological order, with local functions inlined.
  std::vector<Node> nodes;
};

struct File {
  /// Of ONNX's own ops.
  std::int64_t opset = 0;
  Graph graph;
  std::map<std::string, std::string> metadata;
  /// For each value of a type that Oarlock lacks, that type. Only needing one is an error.
  std::map<std::string, std::string> foreign_types;
  /// The inputs and outputs that are declared as 16-bit floats. They are computed in float32.
  std::map<std::string, DType> half_types;
  /// The program that wrote it. Only the reader sets this.
  std::string producer;
  /// The files that it was read from, the model's own first.
  std::vector<std::filesystem::path> paths;
  std::shared_ptr<const TorchNotes> torch_notes;
  /// The initializers and Constant nodes that the reader moved out of subgraphs.
  std::vector<std::string> hoisted;
};

/// The main graph's initializers keep their dtypes. Other 16-bit floats are read as float32.
File read_file(const std::filesystem::path& path);
/// External data is an error here.
File read_bytes(std::string_view bytes);

/// Atomic. Weights that do not fit into one protobuf message go to a file beside it.
void write_file(const File& file, const std::filesystem::path& path);

}  // namespace oarlock::onnx

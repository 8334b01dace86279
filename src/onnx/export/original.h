#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "oarlock/onnx/load.h"
#include "onnx/file.h"

namespace oarlock::onnx {

/// Nodes that an export takes over from the original file as they are.
struct CopiedNodes {
  /// The imported values that they read.
  std::vector<std::string> inputs;
  /// The file's outputs that they give.
  std::vector<std::string> outputs;
  /// The file's outputs that can be neither imported nor copied.
  std::vector<std::string> lost;
  /// All of the file's outputs, in order.
  std::vector<std::string> order;
  /// A serialised ModelProto with the nodes, their outputs and their opsets.
  std::string message;
};

/// What the users of an ONNX file rely on, and an imported network does not hold: outputs that are
/// no tensors of numbers, or whose ops Oarlock lacks, and the labels of a classifier's classes.
class Original {
 public:
  explicit Original(const std::filesystem::path& path);

  std::vector<std::string> output_names() const;
  /// Whether the file declares an output as integers, truths or strings.
  bool is_label(const std::string& output) const;
  /// The label of each class of these scores, if the file looks one up, as scikit-learn's do.
  std::vector<std::string> class_labels(const std::string& scores) const;
  /// The nodes that give the outputs which `imported` lacks, or has in another form.
  CopiedNodes nodes_beyond(const Network& imported) const;

 private:
  struct Message;
  std::shared_ptr<const Message> message_;
};

/// As `write_file`. The inputs of `copied` must be among the outputs of `file`.
void write_file(const File& file, const CopiedNodes& copied, const std::filesystem::path& path);

}  // namespace oarlock::onnx

#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "oarlock/checkpoint.h"
#include "oarlock/input_spec.h"
#include "oarlock/nn/layer.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

/// ONNX files as layers. docs/onnx.md describes what is trained, and what is refused.
namespace oarlock::onnx {

struct LoadOptions {
  /// The values to give instead of the file's outputs. Weights that they do not need are left out.
  std::vector<std::string> outputs{};
  /// In training, batch norm uses each batch's statistics and updates the stored ones.
  bool update_statistics = false;
  /// Makes a batch size that the exporter fixed a free one.
  bool free_batch = true;
  /// Inputs to fix to these values, such as one that holds a shape. Calls then leave them out.
  std::map<std::string, Tensor> fixed_inputs{};
  /// Initializers to train although they look like constants, such as a learnt temperature.
  std::vector<std::string> trainable{};
};

struct OARLOCK_HIDDEN Definition;

/// The graph of an ONNX file. Its weights and state have the names of the file's initializers.
class Network : public nn::Layer {
 public:
  /// In the order that a call takes them.
  const std::vector<InputSpec>& inputs() const;
  /// The inputs whose values decide a shape or a branch. A call must give constants for them.
  const std::vector<std::string>& shape_inputs() const;
  const std::vector<std::string>& output_names() const;
  /// The float initializers that were taken for constants, and so are neither weights nor state.
  std::vector<std::string> constant_names() const;
  const Metadata& metadata() const;
  /// Every value that the network can be cut at, in the order of computing.
  std::vector<std::string> value_names() const;
  /// The op that computes a value, and the names of its inputs. For others the op is "".
  struct Source {
    std::string op;
    std::vector<std::string> inputs;
  };
  Source source_of(const std::string& value) const;
  /// What was assumed, such as a batch size that had to stay fixed, and why.
  const std::vector<std::string>& notes() const;

  /// A network that gives these values, and shares the weights that they need with this one.
  Network cut(const std::vector<std::string>& outputs) const;

  Variables forward_all(const Variables& inputs) const override;
  Variable forward(const Variable& x) const final { return (*this)(x); }

 private:
  friend struct Definition;
  explicit Network(std::shared_ptr<const Definition> definition);
  std::shared_ptr<const Definition> definition_;
};

Network load(const std::filesystem::path& path, const LoadOptions& options = {});
Network load_bytes(std::string_view bytes, const LoadOptions& options = {});

/// Each op that can be imported, with its limits or "".
std::map<std::string, std::string> supported_ops();

}  // namespace oarlock::onnx

OARLOCK_API_END

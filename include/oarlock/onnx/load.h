#pragma once

#include <cstdint>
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

/// ONNX files as layers. docs/onnx.md says what is refused, and docs/onnx-weights.md what trains.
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
  /// Values to train whatever their verdict, by either of their names.
  std::vector<std::string> trainable{};
};

/// What training does with one of the file's float values, and why.
struct Verdict {
  enum class Kind : std::uint8_t {
    weight,
    /// A batch norm's running mean or variance.
    statistic,
    /// Saved with the weights, but never changed.
    buffer,
    constant,
  };

  /// The name that it has in its module, if the file shows that. Otherwise `stored_name`.
  std::string name;
  /// The name of its initializer.
  std::string stored_name;
  Ints shape;
  Kind kind = Kind::constant;
  /// A clause, such as "it scales an input".
  std::string reason;
  /// Whether the author's framework may well do otherwise.
  bool doubtful = false;
  /// What overrules it on the command line, quoted for a shell: `--trainable NAME` or
  /// `--freeze REGEX`. Empty if nothing can.
  std::string flag;

  /// "weight", "statistic", "buffer" or "constant".
  std::string kind_name() const;
  /// Such as "'gain' is not trained, since it scales an input; --trainable gain changes that".
  std::string sentence() const;
};

struct OARLOCK_HIDDEN Definition;

/// The graph of an ONNX file. Its weights and state have the names that their verdicts give.
class Network : public nn::Layer {
 public:
  /// In the order that a call takes them.
  const std::vector<InputSpec>& inputs() const;
  /// The inputs whose values decide a shape or a branch. A call must give constants for them.
  const std::vector<std::string>& shape_inputs() const;
  const std::vector<std::string>& output_names() const;
  /// One for each float value of the file that the outputs need, in the file's order.
  const std::vector<Verdict>& verdicts() const;
  /// The names of the verdicts that are neither weights nor statistics, sorted.
  std::vector<std::string> constant_names() const;
  /// The model's file, then those of its external data. None for a model that was read from memory.
  const std::vector<std::filesystem::path>& files() const;
  const Metadata& metadata() const;
  /// The inputs and outputs that the file declares as 16-bit floats, and so does an export. A call
  /// takes and gives float32.
  const std::map<std::string, DType>& half_types() const;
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

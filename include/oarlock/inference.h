#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "oarlock/executor.h"
#include "oarlock/input_spec.h"
#include "oarlock/nn/layer.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

/// Running a trained model. docs/deployment.md describes the passes, and what threads may share.
namespace oarlock::inference {

struct Config {
  /// An ONNX file, or else the bytes of one.
  std::filesystem::path model{};
  std::string model_bytes{};
  /// For each predictor and each clone. 0 is the default, as in CPUPlace.
  int threads = 0;
  /// Whether the passes that `passes` does not name are on.
  bool optimize = true;
  /// Turns passes on and off. A name that is not in `pass_names()` is an error.
  std::map<std::string, bool> passes{};
  /// With bfloat16 or float16, weight matrices and filters are rounded to that dtype, and matrix
  /// products run on scaled 16-bit integers where that is faster.
  DType precision = float32;
  /// Where a predictor runs, by default on `CPUPlace()`. `threads` overrides the place's own.
  std::optional<Place> place{};
};

/// Paddle's older names: a Config with every pass off, and one with every pass on.
Config NativeConfig(const std::filesystem::path& model = {});
using AnalysisConfig = Config;

/// The passes that a Config can switch.
const std::vector<std::string>& pass_names();

struct OARLOCK_HIDDEN Port;

/// One input or output of a predictor. It keeps that predictor alive.
class Handle {
 public:
  const std::string& name() const;
  DType type() const;
  /// That of its value; without one, as declared, with -1 for a free size.
  Ints shape() const;

  /// For an input: the shape that the next value will have, which may then come flat.
  void reshape(const Ints& shape) const;
  /// For an input: takes a copy, in the input's dtype.
  void copy_from_cpu(const Tensor& value) const;
  /// For an input: each run reads `value` where it lies.
  void share_external_data(const Tensor& value) const;
  /// A copy of the value: an output's is that of the latest run.
  Tensor copy_to_cpu() const;

 private:
  friend class Predictor;
  explicit Handle(std::shared_ptr<Port> port) : port_(std::move(port)) {}
  std::shared_ptr<Port> port_;
};

/// A model, compiled for inference with the weights that it had then. Copies of a Predictor are the
/// same predictor, and run one at a time; `clone` makes another.
class Predictor {
 public:
  const std::vector<InputSpec>& inputs() const;
  std::vector<std::string> get_input_names() const;
  std::vector<std::string> get_output_names() const;
  Handle get_input_handle(const std::string& name) const;
  Handle get_output_handle(const std::string& name) const;
  /// The model file's.
  const std::map<std::string, std::string>& metadata() const;

  /// From the input handles to the output handles.
  void run() const;
  /// Without the handles: inputs and outputs in the order of their names.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs) const;

  /// For another thread: it shares the weights, packed ones too, and has its own handles and arena.
  Predictor clone() const;

  /// For the latest run.
  CompileReport report() const;
  /// Runs, and times each of `report().kernels`.
  std::vector<KernelTime> profile(const std::vector<Tensor>& inputs) const;

 private:
  friend Predictor create_predictor(const Config&);
  friend Predictor create_predictor(const Config&, const nn::AnyLayer&,
                                    const std::vector<InputSpec>&);
  struct OARLOCK_HIDDEN State;
  explicit Predictor(std::shared_ptr<State> state) : state_(std::move(state)) {}
  std::shared_ptr<State> state_;
};

Predictor create_predictor(const Config& config);
/// For a network in memory, in eval mode, instead of the config's model. A loaded network needs no
/// `inputs`.
Predictor create_predictor(const Config& config, const nn::AnyLayer& network,
                           const std::vector<InputSpec>& inputs = {});

}  // namespace oarlock::inference

OARLOCK_API_END

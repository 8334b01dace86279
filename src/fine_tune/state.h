#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "fine_tune/adaptation.h"
#include "fine_tune/source.h"

namespace oarlock::fine_tune {

struct TunerState {
  TunerState(const std::string& name, const Options& given);
  static TunerState& of(const Tuner& tuner) { return *tuner.state_; }

  /// Builds it at the first call, and loads `options.weights`.
  const Network& network();
  bool is_built() const { return network_.has_value(); }
  /// Whether the network has pretrained weights, and after them a head that no file has supplied.
  bool has_new_head();
  /// What the model takes, and so its export.
  const std::vector<InputSpec>& model_inputs() {
    return info.inputs ? *info.inputs : network().body.inputs;
  }
  /// The longest sequence that the model takes, if there is a limit.
  std::optional<std::int64_t> longest();

  /// Quantises what has been frozen since the last call.
  void quantize_frozen();
  /// If nothing has been quantised although the options ask for it: for training that is an error,
  /// and otherwise all weights are frozen and quantised.
  void settle_quantization(bool trains);
  /// Refuses to write the whole model if only its rounded weights are at hand.
  void expect_mergeable() const;
  /// Refuses what `Tuner::save` would refuse, but does not look at a file.
  void expect_writable(const std::filesystem::path& path) const;

  Metadata checkpoint_metadata();
  Metadata onnx_metadata();
  void export_onnx(const std::filesystem::path& path, Metadata more);

  /// With the head that the weights were trained with.
  Options options;
  std::unique_ptr<Source> source;
  ModelInfo info;
  /// Replaced as a whole: by the first labelled data, and by a checkpoint that is loaded.
  DataSpec spec;
  /// What training takes instead of `model_inputs`, with the loss contrastive.
  std::vector<InputSpec> pair_inputs;
  Notes notes;
  Adaptation adaptation;
  /// Only of a language model.
  Metadata folder_checksums;
  /// Once the network is built.
  FrozenBase base;

  /// How each data set that was given out is read. A checkpoint that is loaded must agree.
  std::vector<io::Schema> open_schemas;
  /// Of that data, for a source that waits for it.
  std::optional<DataShape> data_shape;
  /// See `DescribedNetwork::begin_training`. A job that writes no checkpoint leaves them empty.
  std::optional<std::map<std::string, std::uint32_t>> base_checksums;

 private:
  Body body();
  void record_folder(const Checkpoint& described);
  void adapt(const Network& built, const folders::PeftBase& peft);
  void load_weights(const Network& built);

  /// As the user gave them.
  Options given_;
  /// Until they have been loaded.
  Checkpoint weights_;
  /// The weights or the adapter bring a head of their own.
  bool saved_head_ = false;
  /// The weights hold an adapter and the whole of its quantised base.
  bool has_rounded_base_ = false;
  /// The weights replace some of the model's own under an adapter.
  bool has_changed_base_ = false;
  std::optional<Network> network_;
  /// Once the graph has been asked.
  std::optional<std::int64_t> longest_;
};

}  // namespace oarlock::fine_tune

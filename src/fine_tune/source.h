#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/model_needs.h"
#include "fine_tune/data_spec.h"
#include "fine_tune/losses.h"
#include "fine_tune/scores.h"
#include "folders/peft_base.h"
#include "oarlock/fine_tune.h"

namespace oarlock::folders {
class DecoderFolder;
}  // namespace oarlock::folders

/// A model source gives a layer, its inputs, how they are prepared, and how it is written back.
/// Heads, losses, freezing, weights, metadata and resuming are the same for all, and not its job.
///
/// To add one, write a `SourceOpener` in a new file, and name it in sources/table.cpp.
namespace oarlock::fine_tune {

using Notes = std::vector<std::string>;

/// What is known of a model before any data has been read.
struct ModelInfo {
  /// As the user named it.
  std::string name{};
  /// None if the network is built for the samples of its data, as they are.
  std::optional<std::vector<InputSpec>> inputs{};
  /// `Source::body` is not called until the network is needed, so that it can suit the data.
  bool waits_for_data = false;
  /// Whether it takes the options that cut, pool and add a head, and a tokenizer.
  bool takes_head = true;
  /// Without `takes_head`: it builds its own, with `Options::classes` outputs if that is given.
  bool fits_head = false;
  /// Unless it gets a head, its output is features, and not scores to compare with labels.
  bool lacks_head = false;
  /// The file that the user named comes first.
  std::vector<std::filesystem::path> files{};

  /// What the model's own files say about reading data.
  DataSpec data{};
  /// In the place of `data.defaults`, for image files only: arrays may well be scaled already.
  std::optional<io::Schema> image_file_defaults{};
  /// That of the run that is resumed, which has settled how its pixels are read.
  std::optional<io::Schema> resumed_schema{};
  /// For its own output, if neither the options nor a specification name a loss.
  std::string loss = "cross_entropy";
  /// What it calls the classes of its own output, unless it only numbers them from 0. Labels are
  /// numbered by these. A source that waits for data gets other labels too, as the data has them.
  std::vector<std::string> class_labels{};
  /// For each kind of data that it cannot take, what it needs instead.
  std::map<io::DataKind, std::string> refused_data{};
  /// Which arrays are images. By default, uint8 arrays that fit a float input.
  std::optional<io::ImageArrays> image_arrays{};
  /// The longest sequence that it takes. By default its graph says, but one that waits for data
  /// has no graph yet when texts are read.
  std::optional<std::int64_t> longest{};
  /// It reads sequences of any length, with no scaling, and its loss is cross_entropy.
  bool predicts_bytes = false;
  /// Whether a table is prepared without being asked for. `Source::body` then gets rows of
  /// standardised features, and gives standardised amounts: see table_network.h.
  bool standardizes = false;
  /// For one that waits for data: unless a loss is given, a table's labels choose it. A source that
  /// `standardizes` always does so.
  bool infers_task = false;

  ModelDefaults defaults{};
};

/// What the data that is open asks of a network that waits for it.
struct DataShape {
  /// Of one sample's first input.
  Ints sample{};
  DType dtype = float32;
  /// The classes of the labels, or their numbers in a sample. None without labels.
  std::optional<std::int64_t> outputs{};
};

inline bool goes_by(const onnx::Verdict& verdict, const std::string& name) {
  return verdict.name == name || verdict.stored_name == name;
}

/// The part of a model that is kept. Pooling and a new head follow it if the options ask for them.
struct Body {
  std::vector<InputSpec> inputs{};
  /// Gives one value: the features for pooling or a head, or else the trained output.
  nn::AnyLayer layer{};
  /// Its name, for messages.
  std::string value{};
  /// Whether it has its features on axis 1, if the source can tell.
  std::optional<bool> channels_first{};
  /// What it holds, where that is not the logits that a loss takes.
  Scores scores{};
  /// The op that the export ends in after pooling or a head, such as "Softmax", or "".
  std::string activation{};

  /// The outputs of the export, and the one of them that the value becomes.
  std::vector<std::string> output_names{"output"};
  std::string trained_output = "output";
  /// If there are several: gives them all, with the value in the place of the trained one.
  nn::AnyLayer all_outputs{};

  /// Why each value is trained or not, for a format that does not mark its weights.
  std::vector<onnx::Verdict> verdicts{};
  /// The weights that the model's files supply, those that `layer` leaves out included.
  NamedParameters stored{};
  /// Whether the source has fitted a head, which outdates `class_labels` and `lacks_head`.
  bool has_new_head = false;
  /// What a checkpoint must say for the source to build this body again.
  Metadata metadata{};
};

/// A body with its head. Both layers share their weights.
struct Network {
  Body body;
  /// Gives the logits that the loss takes.
  nn::AnyLayer trained;
  /// Gives `body.output_names`.
  nn::AnyLayer exported;
  /// The name of the new head among the sublayers, or "".
  std::string head{};
  /// The trained output of `exported` is this function of the logits.
  std::string activation{};
  ClassAxis class_axis{};
};

class Source {
 public:
  virtual ~Source() = default;

  virtual ModelInfo info(Notes& notes) const = 0;
  /// Called once. `spec` has the loss, and the class names of the data that is open.
  virtual Body body(const DataSpec& spec, const std::optional<DataShape>& data, Notes& notes) = 0;

  /// By default `export_network`. `metadata` has the specification, under an ONNX file's keys.
  virtual void export_onnx(const Network& network, const std::filesystem::path& path,
                           const Metadata& metadata) const;
  /// For a format of its own, such as a folder. By default, every path is refused.
  virtual void expect_writable(const std::filesystem::path& path) const;
  virtual void write(const Network& network, const std::filesystem::path& path,
                     const DataSpec& spec) const;
  /// How a PEFT folder names and lays out its weights. The tuner fills in the model's name.
  virtual folders::PeftBase peft_base() const { return {}; }
  /// The entries of the model's own metadata that an export keeps.
  virtual Metadata kept_metadata(const DataSpec& /*spec*/, Notes& /*notes*/) const { return {}; }

  /// A checkpoint's metadata, reworded where it means this network in other words.
  virtual Metadata in_own_terms(const Checkpoint& file, const Network& /*network*/) const {
    return file.metadata;
  }
  /// The graph of a model that was imported from one, which can be cut at any value.
  virtual const onnx::Network* graph() const { return nullptr; }
  /// The folder of a language model, whose data is conversations and whose loss is its own.
  virtual const folders::DecoderFolder* decoder_folder() const { return nullptr; }
};

struct SourceRequest {
  std::string name;
  /// With the cut, the pooling and the head that `weights` was trained with.
  const Options& options;
  /// Each is empty if there is none. The source only looks at them: it loads neither. `weights`
  /// also has the tensors of `Options::adapter`, and its description.
  const Checkpoint& weights;
  const Checkpoint& resumed;
  bool has_adapter = false;
};

/// Null if the name is not of its kind.
using SourceOpener = std::unique_ptr<Source>(const SourceRequest& request);

/// In the order that they are asked.
std::vector<SourceOpener*>& source_openers();

}  // namespace oarlock::fine_tune

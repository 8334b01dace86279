// The layer that a tuner gives out, which takes the tuner's metadata into a Model's files.

#include <algorithm>
#include <set>

#include "base/error.h"
#include "fine_tune/last_layer.h"
#include "fine_tune/metadata.h"
#include "formats/described_network.h"
#include "onnx/marks.h"
#include "train/base_weights.h"

namespace oarlock::fine_tune {
namespace {

/// Whether the file's cut, pooling and head are the tuner's, but in other words.
bool amounts_to_same_ending(const TunerState& tuner, const Metadata& file) {
  const Options& own = tuner.options;
  if (own.classes > 0) {
    // See `holds_replaced_layer`. If the file lacks that layer, its weights are refused.
    return file.at("output").empty() && own.output == tuner.first_scores &&
           before_activation(tuner.original, own.output) == own.output &&
           file.at("pool") == own.pool && file.at("classes") == std::to_string(own.classes);
  }
  if (file.at("classes") != "0") {
    // An export has that head in its graph.
    return own.output.empty() && own.pool.empty() &&
           !without_prefix(tuner.original.metadata()).empty() &&
           tuner.original.parameter("head.weight").defined();
  }
  const auto value = [&](const std::string& name) {
    return name.empty() ? tuner.first_scores : name;
  };
  return file.at("pool") == own.pool && value(file.at("output")) == value(own.output);
}

/// The ending is built, so a file can no longer change it.
void expect_same_ending(const TunerState& tuner, const Metadata& file) {
  const Metadata own = checkpoint_metadata_of(tuner);
  const auto refuse = [](const std::string& what) {
    fail(
        "the checkpoint was trained with {}: make the tuner with the same options, or from the "
        "checkpoint (--weights)",
        what);
  };
  std::vector<std::string> keys = {"output", "pool", "classes", "loss"};
  if (amounts_to_same_ending(tuner, file)) keys = {"loss"};
  for (const std::string& key : keys) {
    if (file.at(key) == own.at(key)) continue;
    refuse(fmt::format("{} '{}', and not '{}'", key, file.at(key), own.at(key)));
  }
  for (const std::string& name : onnx::marked(file, "trainable")) {
    const auto is_kept_fixed = [&](const onnx::Verdict& one) {
      return (one.name == name || one.stored_name == name) &&
             one.kind != onnx::Verdict::Kind::weight;
    };
    if (std::ranges::any_of(tuner.ending.verdicts, is_kept_fixed)) refuse("--trainable " + name);
  }
  if (!file.contains("tokenizer")) return;
  if (own.contains("tokenizer")) {
    if (file.at("tokenizer") != own.at("tokenizer")) refuse("another tokenizer");
  } else if (tuner.options.pool == "mean" && tuner.original.inputs().size() == 1) {
    refuse("a tokenizer, whose padding the mean leaves out");
  }
}

/// What would make the data that is open differ from that which the weights were trained on.
std::string difference(const TunerState& open, const Metadata& file) {
  if (!open.has_read_data) return "";
  TunerState trained = open;
  trained.options.max_length.reset();
  take_reading(file, false, trained);
  if (open.options.tokenizer && file.contains("tokenizer") &&
      open.options.max_length != trained.options.max_length) {
    return "greatest length";
  }
  if (!trained.schema) return "";
  for (io::Schema schema : open.schema ? std::vector{*open.schema} : open.unlabelled) {
    if (!open.schema) schema.classes = trained.schema->classes;
    // Only a flat input leaves the order open.
    if (open.original.inputs().front().shape.size() != 2)
      schema.channels_last = trained.schema->channels_last;
    if (std::string other = schema.difference(*trained.schema); !other.empty()) return other;
  }
  return "";
}

class TunedNetwork : public nn::Layer, public formats::DescribedNetwork {
 public:
  explicit TunedNetwork(const std::shared_ptr<TunerState>& tuner)
      : Layer(*tuner->ending.trained), tuner_(tuner) {}

  Variables forward_all(const Variables& inputs) const override {
    return tuner_->ending.trained->forward_all(inputs);
  }

  const std::vector<InputSpec>& inputs() const override { return tuner_->original.inputs(); }
  Metadata description() const override { return checkpoint_metadata_of(*tuner_); }
  Metadata onnx_description() const override { return onnx_metadata_of(*tuner_); }

  void load(const Checkpoint& file, FunctionRef<void()> load_weights) const override {
    if (!written_by_tuner(file)) return load_weights();
    expect_same_ending(*tuner_, file.metadata);
    if (holds_replaced_layer(file, *tuner_)) {
      fail("the checkpoint's head follows the model's output: add --output {}",
           tuner_->first_scores);
    }
    TunerState adopted = *tuner_;
    take_reading(file.metadata, false, adopted);
    if (const std::string other = difference(*tuner_, file.metadata); !other.empty()) {
      fail(
          "the checkpoint and the data that is already open differ in their {}, so the data has "
          "changed, or the options that read it. Give a new run another folder; or load the "
          "checkpoint first (--weights), and the data is read as it was in training",
          other);
    }
    load_weights();
    tuner_->options = adopted.options;
    tuner_->schema = adopted.schema;
  }

  std::map<std::string, std::uint32_t> base_checksums() const override {
    if (!tuner_->base_checksums) {
      // A new head is left out, since it depends on the seed.
      std::set<std::string> imported;
      for (const auto& entry : tuner_->original.named_state()) imported.insert(entry.second.name());
      NamedParameters state = named_state();
      std::erase_if(state,
                    [&](const auto& entry) { return !imported.contains(entry.second.name()); });
      tuner_->base_checksums = train::checksums_of(state);
    }
    return *tuner_->base_checksums;
  }

  void export_onnx(const std::filesystem::path& path, const Metadata& more) const override {
    export_with_metadata(*tuner_, path, more);
  }

 private:
  std::shared_ptr<TunerState> tuner_;
};

}  // namespace

nn::AnyLayer Tuner::network() const { return TunedNetwork(state_); }

}  // namespace oarlock::fine_tune

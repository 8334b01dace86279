// The layer that a tuner gives out, which takes the tuner's metadata into a Model's files.

#include "base/error.h"
#include "fine_tune/metadata.h"
#include "train/described_network.h"

namespace oarlock::fine_tune {
namespace {

/// What would make the data that is open differ from that which the weights were trained on.
const char* difference(const std::optional<io::Schema>& open, const io::Schema& trained) {
  if (!same_scaling(open ? open->scaling : io::Normalization(), trained.scaling)) return "scaling";
  if (open && open->classes != trained.classes) return "classes";
  if (open && open->columns != trained.columns) return "columns";
  return nullptr;
}

class TunedNetwork : public nn::Layer, public train::DescribedNetwork {
 public:
  explicit TunedNetwork(const std::shared_ptr<TunerState>& tuner)
      : Layer(*tuner->ending.trained), tuner_(tuner) {}

  Variables forward_all(const Variables& inputs) const override {
    return tuner_->ending.trained->forward_all(inputs);
  }

  Metadata description() const override { return checkpoint_metadata_of(*tuner_); }

  void load(const Checkpoint& file, FunctionRef<void()> load_weights) const override {
    if (!written_by_tuner(file)) return load_weights();
    TunerState adopted = *tuner_;
    take_reading(file.metadata, false, adopted);
    if (tuner_->has_read_data && adopted.schema) {
      if (const char* other = difference(tuner_->schema, *adopted.schema)) {
        fail(
            "the checkpoint and the data that is already open differ in their {}: load the "
            "checkpoint first, and the data is read as it was in training",
            other);
      }
    }
    load_weights();
    tuner_->options = adopted.options;
    tuner_->schema = adopted.schema;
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

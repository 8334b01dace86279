// The layer that a tuner gives out. It takes the tuner's metadata into a Model's files, and checks
// that of each checkpoint that is loaded or resumed.

#include <algorithm>
#include <set>

#include "base/error.h"
#include "fine_tune/contrastive.h"
#include "fine_tune/folder_checksums.h"
#include "fine_tune/metadata.h"
#include "fine_tune/state.h"
#include "fine_tune/table_network.h"
#include "formats/described_network.h"
#include "onnx/marks.h"
#include "train/base_weights.h"

namespace oarlock::fine_tune {
namespace {

/// The network is built, so a file can no longer change it.
void expect_same_network(TunerState& tuner, const Metadata& file) {
  const Metadata own = tuner.checkpoint_metadata();
  const Body& body = tuner.network().body;
  for (const char* key : {"output", "pool", "classes", "loss"}) {
    if (!file.contains(key) || !own.contains(key) || file.at(key) == own.at(key)) continue;
    refuse_training_with(fmt::format("{} '{}', and not '{}'", key, file.at(key), own.at(key)));
  }
  if (const std::string name = changed_file(file, tuner.folder_checksums); !name.empty())
    refuse_training_with("another " + name);
  tuner.adaptation.expect_same(file);
  if (const std::string saved = text_at(file, "quantize"); saved != text_at(own, "quantize"))
    refuse_training_with(saved.empty() ? "no --quantize" : "--quantize " + saved);
  for (const std::string& name : onnx::marked(file, "trainable")) {
    const auto is_kept_fixed = [&](const onnx::Verdict& one) {
      return goes_by(one, name) && one.kind != onnx::Verdict::Kind::weight;
    };
    if (std::ranges::any_of(body.verdicts, is_kept_fixed))
      refuse_training_with("--trainable " + name);
  }
  if (!file.contains("tokenizer")) return;
  if (own.contains("tokenizer")) {
    if (file.at("tokenizer") != own.at("tokenizer")) refuse_training_with("another tokenizer");
  } else if (tuner.options.pool == "mean" && body.inputs.size() == 1) {
    refuse_training_with("a tokenizer, whose padding the mean leaves out");
  }
}

/// In what the data that is open was read otherwise than the training data, or "".
std::string difference(TunerState& tuner, const DataSpec& trained) {
  const DataSpec& own = tuner.spec;
  // What was learnt about a table is part of the graph, which a checkpoint cannot change.
  const bool is_in_graph = encodes_table(own.schema) || encodes_table(trained.schema);
  if (tuner.open_schemas.empty()) {
    if (!is_in_graph) return "";
    return own.schema && trained.schema ? own.schema->difference(*trained.schema) : "columns";
  }
  if (own.tokenizer && trained.tokenizer && own.max_length != trained.max_length) {
    return "greatest length";
  }
  if (own.tokenizer && trained.tokenizer && own.padding_side != trained.padding_side) {
    return "padding side";
  }
  if (!trained.schema) return "";
  for (io::Schema schema : own.schema ? std::vector{*own.schema} : tuner.open_schemas) {
    // Without a schema, only data without labels can be open.
    if (!own.schema) schema.classes = trained.schema->classes;
    // Only a flat input leaves the order open.
    if (tuner.network().body.inputs.front().shape.size() != 2)
      schema.channels_last = trained.schema->channels_last;
    if (std::string other = schema.difference(*trained.schema); !other.empty()) return other;
  }
  return "";
}

/// The checkpoint's schema and padding side replace ours. The rest only fills what is open.
DataSpec adopted(DataSpec own, const DataSpec& trained) {
  if (trained.schema) own.schema = trained.schema;
  own.tags_words = trained.tags_words;
  if (trained.tokenizer) own.padding_side = trained.padding_side;
  if (!own.tokenizer) own.tokenizer = trained.tokenizer;
  if (!own.max_length) own.max_length = trained.max_length;
  return own;
}

class TunedNetwork : public nn::Layer, public formats::DescribedNetwork {
 public:
  explicit TunedNetwork(const std::shared_ptr<TunerState>& tuner)
      : Layer(*tuner->network().trained), tuner_(tuner) {}

  Variables forward_all(const Variables& inputs) const override {
    const nn::Layer& trained = *tuner_->network().trained;
    const bool are_pairs = tuner_->spec.loss == kContrastive && inputs.at(0).rank() == 3;
    return are_pairs ? Variables{embed_pairs(trained, inputs)} : trained.forward_all(inputs);
  }

  const std::vector<InputSpec>& inputs() const override { return tuner_->network().body.inputs; }
  Metadata description() const override { return tuner_->checkpoint_metadata(); }
  Metadata onnx_description() const override { return tuner_->onnx_metadata(); }

  void load(const Checkpoint& file, FunctionRef<void()> load_weights) const override {
    const auto load_all = [&] {
      const NamedParameters loaded = state_expected_in(file);
      load_weights();
      tuner_->base.forget(loaded);
    };
    if (!describes_data(file)) return load_all();
    expect_same_network(*tuner_, tuner_->source->in_own_terms(file, tuner_->network()));
    const DataSpec trained = spec_from_metadata(file.metadata);
    if (const std::string other = difference(*tuner_, trained); !other.empty()) {
      fail(
          "the checkpoint and the data that is already open differ in their {}, so the data has "
          "changed, or the options that read it. Give a new run another folder; or load the "
          "checkpoint first (--weights, and --allow-new-data to resume), and the data is read as "
          "it was in training",
          other);
    }
    load_all();
    tuner_->spec = adopted(tuner_->spec, trained);
  }

  std::map<std::string, std::uint32_t> begin_training() const override {
    tuner_->settle_quantization(/*trains=*/true);
    NamedParameters trained = named_state();
    std::erase_if(trained, [](const auto& entry) { return !entry.second.attr().trainable; });
    tuner_->base.forget(trained);
    if (!tuner_->base_checksums) tuner_->base_checksums = train::checksums_of(loaded_state());
    return *tuner_->base_checksums;
  }

  NamedParameters saved_state() const override { return tuner_->base.saved(named_state()); }
  Metadata record_of_base() const override { return tuner_->base.record(named_state()); }
  NamedParameters state_expected_in(const Checkpoint& file) const override {
    return tuner_->base.expected_in(file, named_state());
  }

  void export_onnx(const std::filesystem::path& path, const Metadata& more) const override {
    tuner_->export_onnx(path, more);
  }

 private:
  /// Weights that came from no file are left out, since they depend on the seed.
  NamedParameters loaded_state() const {
    const Adaptation& adaptation = tuner_->adaptation;
    const bool has_loaded_adapter = adaptation.is_from_folder() || adaptation.is_in_weights();
    std::set<std::string> of_base;
    for (const auto& entry : nn::base_state(*this)) of_base.insert(entry.first);
    NamedParameters state = saved_state();
    std::erase_if(state, [&](const auto& entry) {
      return !(of_base.contains(entry.first) ? tuner_->base.is_from_files(entry.first)
                                             : has_loaded_adapter);
    });
    return state;
  }

  std::shared_ptr<TunerState> tuner_;
};

}  // namespace

nn::AnyLayer Tuner::network() const { return TunedNetwork(state_); }

}  // namespace oarlock::fine_tune

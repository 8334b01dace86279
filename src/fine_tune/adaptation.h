#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "fine_tune/frozen_base.h"
#include "fine_tune/source.h"
#include "folders/peft_folder.h"

namespace oarlock::fine_tune {

/// A tuner's adapter, if it has one: new, from a PEFT folder, or from the checkpoint that gives the
/// weights.
class Adaptation {
 public:
  Adaptation() = default;
  /// `weights` is the file of `Options::weights`.
  Adaptation(const Options& options, const Checkpoint& weights);

  bool is_wanted() const { return lora_ || folder_ || is_in_weights(); }
  bool is_in_weights() const { return !saved_config_.empty(); }
  bool is_from_folder() const { return folder_.has_value(); }
  std::vector<std::filesystem::path> files() const;

  /// `weights`, with what the PEFT folder says about the head and the data.
  Checkpoint description(Checkpoint weights) const;

  /// Adapts the trained network. The layers that no file of the model has supplied train whole. If
  /// `must_be_complete`, a PEFT folder that lacks one of those is an error.
  void apply(const Network& network, const FrozenBase& base, const folders::PeftBase& peft,
             bool must_be_complete);
  /// After that: whether the PEFT folder has left a new layer as it was drawn.
  bool has_untrained_layers() const { return has_untrained_layers_; }

  const Notes& notes() const { return adapter_.notes; }

  Metadata metadata() const;
  /// Refuses a checkpoint that was trained with another adapter, or with none.
  void expect_same(const Metadata& file) const;
  void save(const std::filesystem::path& path, const Metadata& metadata) const;

 private:
  nn::AdapterSpec spec_in(const std::string& config) const;
  void train_whole(const nn::LayerNames& layers, bool must_be_complete);

  std::optional<nn::LoraOptions> lora_;
  std::optional<folders::PeftFolder> folder_;
  std::string saved_config_;

  nn::AnyLayer network_;
  folders::PeftBase peft_;
  nn::Adapter adapter_;
  bool has_untrained_layers_ = false;
};

}  // namespace oarlock::fine_tune
